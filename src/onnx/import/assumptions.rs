//! What the importer has to assume of symbolic sizes. Each assumption becomes an `assume` node, so a run checks it.

use super::graph::Importer;
use crate::ir::{Expr, Origins, RegionId, Size, Sizes};
use crate::ops::{self, AssumeAttrs, Relation};
use crate::support::error;

#[derive(Default)]
pub struct Assumptions {
    /// Those that have no node yet, with the region that makes each and the node that does.
    pending: Vec<(RegionId, Origins, AssumeAttrs)>,
    pub guesses: Vec<Guess>,
    /// What the names come to for the inputs that the module will be run on, where the caller has said.
    pub expected: Sizes,
}

/// Whether two sizes are equal, where that decides a rank.
#[derive(Clone)]
pub struct Guess {
    difference: Size,
    is_equal: bool,
    is_last_resort: bool,
}

impl Assumptions {
    /// Forgets what a reading of the graph assumed, and takes these guesses for the next.
    pub fn restart(&mut self, guesses: Vec<Guess>) {
        self.pending.clear();
        self.guesses = guesses;
    }

    /// The guesses to try after these, depth first.
    pub fn other_guesses(&self) -> Option<Vec<Guess>> {
        let last = self.guesses.iter().rposition(|guess| !guess.is_last_resort)?;
        let mut guesses = self.guesses[..=last].to_vec();
        (guesses[last].is_equal, guesses[last].is_last_resort) = (!guesses[last].is_equal, true);
        Some(guesses)
    }
}

impl Importer<'_> {
    /// Both sizes must be ones that an attribute can hold.
    pub fn assume(&self, size: &Size, relation: Relation, bound: impl Into<Size>, reason: &str) {
        let (size, bound, reason) = (size.clone(), bound.into(), reason.into());
        self.take_on(AssumeAttrs { size, relation, bound, reason, guess: false });
    }

    /// As [`Self::assume`], where the other sizes are valid too.
    pub fn assume_case(&self, size: &Size, other: Size, reason: &str) {
        if self.is_strict && size.equals(&other) != Some(true) {
            self.emitter.fail(error!(Unsupported, "{reason}"));
        }
        self.assume(size, Relation::Equal, other, reason);
    }

    fn take_on(&self, attrs: AssumeAttrs) {
        let (size, relation) = (&attrs.size, attrs.relation);
        let follows = relation == Relation::AtLeast && self.is_at_least(&(size - &attrs.bound), 0);
        let (region, origins) = self
            .emitter
            .inspect(|builder| (builder.current_region(), builder.current_origins().cloned().unwrap_or_default()));
        let pending = &mut self.assumptions.borrow_mut().pending;
        let is_made = pending.iter().any(|(_, _, made)| {
            (&made.size, made.relation, &made.bound) == (size, relation, &attrs.bound) && (made.guess || !attrs.guess)
        });
        if !follows && !is_made && attrs.holds() != Some(true) {
            pending.push((region, origins, attrs));
        }
    }

    /// Whether `size` is `number`. Where that is not sure, it is guessed to be as `usually`, and assumed.
    pub fn guess(&self, size: &Size, number: i64, usually: bool, reason: impl FnOnce(bool) -> String) -> bool {
        let difference = size - number;
        if let Some(is_equal) = size.equals(&number.into()).or(self.is_at_least(&difference, 1).then_some(false)) {
            return is_equal;
        }
        if self.is_strict {
            self.emitter.fail(error!(Unsupported, "the rank of its result depends on whether {size} is {number}"));
            return usually;
        }
        let is_equal = {
            let Assumptions { guesses, expected, .. } = &mut *self.assumptions.borrow_mut();
            guesses.iter().find(|guess| guess.difference == difference).map(|guess| guess.is_equal).unwrap_or_else(
                || {
                    let known = expected.evaluate(&difference).map(|difference| difference == 0);
                    guesses.push(Guess {
                        difference,
                        is_equal: known.unwrap_or(usually),
                        is_last_resort: known.is_some(),
                    });
                    known.unwrap_or(usually)
                },
            )
        };
        let relation = if is_equal { Relation::Equal } else { Relation::NotEqual };
        let (size, bound, reason) = (size.clone(), number.into(), reason(is_equal).into());
        self.take_on(AssumeAttrs { size, relation, bound, reason, guess: true });
        is_equal
    }

    /// The result of the open region, under all that the region assumes. The place of an assumption is no place for its
    /// node: only the shape of a value there may be used.
    pub fn under_assumptions<'e>(&self, result: Expr<'e>) -> Expr<'e> {
        let region = self.emitter.inspect(|builder| builder.current_region());
        let own: Vec<_> =
            self.assumptions.borrow_mut().pending.extract_if(.., |(made_in, ..)| *made_in == region).collect();
        own.into_iter().fold(result, |result, (_, origins, attrs)| {
            self.emitter.with_origins(&origins, || result.op(&ops::ASSUME, attrs))
        })
    }
}
