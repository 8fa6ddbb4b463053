//! Takes the branches and arms that are known, and builds the choices that only a run can make.

use super::evaluate::{Evaluator, Frame, Outcome};
use super::values::{Known, Value, Values};
use crate::ir::{Arm, Match, MatchPattern, NodeId, RegionId};
use crate::support::{Result, deep};

impl<'m> Evaluator<'m, '_> {
    pub fn if_else(
        &mut self,
        frame: &mut Frame<'m>,
        id: NodeId,
        test: Value,
        branches: [RegionId; 2],
    ) -> Result<Outcome> {
        if let Known::Const(test) = &self[test].known {
            let taken = usize::from(test.uniform_value() == Some(0.0));
            return self.region(frame, branches[taken]);
        }
        let test = self.before_branches(frame, id, test)?;
        let mut branch = |region| {
            self.builder.begin_region()?;
            let result = self.residual_body(frame, region)?;
            self.builder.end_region(result)
        };
        let (then, otherwise) = (branch(branches[0])?, branch(branches[1])?);
        let node = self.builder.if_else_expecting(test, [then, otherwise], Some(&frame.ty(id)))?;
        Ok(Outcome::Done(self.dynamic(node)))
    }

    /// Readies a choice that is made at run time, and gives the node that decides it.
    fn before_branches(&mut self, frame: &Frame, id: NodeId, subject: Value) -> Result<NodeId> {
        let captured = self.captured(frame, id);
        self.escape(captured.into_iter().map(|(_, value)| value))?;
        self.node_of(subject)
    }

    pub fn match_arms(&mut self, frame: &mut Frame<'m>, id: NodeId, subject: Value, cases: &Match) -> Result<Outcome> {
        let old = frame.function;
        for Arm { pattern, body } in &cases.arms {
            let mut bound = Values::new();
            match self.fits(subject, pattern, &mut bound)? {
                Some(false) => {}
                Some(true) => {
                    old[*body]
                        .params
                        .iter()
                        .zip(bound)
                        .try_for_each(|(&param, value)| self.bind(frame, param, value))?;
                    return self.region(frame, *body);
                }
                None => break,
            }
        }
        let subject = self.before_branches(frame, id, subject)?;
        let mut arms = Vec::new();
        for Arm { pattern, body } in &cases.arms {
            for (&param, node) in old[*body].params.iter().zip(self.builder.begin_arm(subject, pattern)?) {
                self.builder.set_name(node, old[param].name.clone());
                let value = self.dynamic(node);
                self.bind(frame, param, value)?;
            }
            let result = self.residual_body(frame, *body)?;
            arms.push(Arm { pattern: pattern.clone(), body: self.builder.end_region(result)? });
        }
        let node =
            self.builder.match_arms_expecting(subject, Match { arms, partial: cases.partial }, Some(&frame.ty(id)))?;
        Ok(Outcome::Done(self.dynamic(node)))
    }

    /// `None` where only a run can tell.
    fn fits(&mut self, value: Value, pattern: &MatchPattern, bound: &mut Values) -> Result<Option<bool>> {
        let fields: Values = match (pattern, &self[value].known) {
            (MatchPattern::Wildcard, _) => Values::new(),
            (MatchPattern::Bind, _) => {
                bound.push(value);
                Values::new()
            }
            (MatchPattern::Tuple(all), _) => (0..all.len()).map(|at| self.field(value, at)).collect::<Result<_>>()?,
            (MatchPattern::Construct(wanted, _), Known::Data(name, fields)) if wanted == name => fields[..].into(),
            (MatchPattern::Construct(..), Known::Data(..)) => return Ok(Some(false)),
            (MatchPattern::Construct(..), _) => return Ok(None),
        };
        let mut verdict = Some(true);
        for (field, pattern) in fields.into_iter().zip(pattern.fields()) {
            match deep(|| self.fits(field, pattern, bound))? {
                Some(false) => return Ok(Some(false)),
                Some(true) => {}
                None => verdict = None,
            }
        }
        Ok(verdict)
    }
}
