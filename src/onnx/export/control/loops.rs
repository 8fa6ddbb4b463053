//! Counted loops, and functions that call themselves last, as `Loop`.

use super::{Exporter, Frame, Target, Values};
use crate::ir::{Dim, Kind, NodeId, RegionId};
use crate::onnx::export::value::Value;
use crate::ops::CountedLoop;
use crate::support::{Result, ensure};
use crate::tensor::DType;

/// What a loop carries from one iteration to the next. An iteration gives whether to go on, then both of these anew.
pub(super) struct Iteration<'a, 'w> {
    target: Target,
    pub params: &'a [Value<'w>],
    pub results: &'a [Value<'w>],
}

impl<'w> Exporter<'_, 'w> {
    pub(super) fn counted_loop(
        &mut self,
        frame: &mut Frame<'_, 'w>,
        id: NodeId,
        counted: &CountedLoop,
    ) -> Result<Values<'w>> {
        let (writer, first, step) = (self.writer, frame.flat(counted.state)?, frame.ty(counted.step));
        let scans = Vec::from_iter(step.as_func().into_iter().flat_map(|ty| ty.result.tensors()).skip(1 + first.len()));
        let (trips, starts) = (frame.values[counted.trips][0], frame.values[counted.starts][0]);
        let mut results = writer.counted_loop(Some(trips), starts, &first, &scans, |index, state| {
            frame.nested(|frame| {
                frame.sizes = frame.lambdas[&counted.step].1.clone();
                frame.bind(counted.body, &[&[index], state].concat());
                self.region(frame, counted.body, None)
            })
        })?;
        let was_loop = frame.source.is_some_and(|source| source.gave(frame.function, id, &["Loop"]));
        for (stack, ty) in results[first.len()..].iter_mut().zip(scans) {
            // A stack of no tensors would have zeros for their dynamic sizes.
            if !was_loop && ty.fixed_shape().is_none() && ty.dims.iter().all(|dim| frame.sizes.has(dim)) {
                let sizes = ty.dims.iter().map(|dim| frame.sizes.value(writer, &dim.size()));
                *stack = stack.reshape(&Vec::from_iter([stack.size(0, Dim::Unknown)].into_iter().chain(sizes)));
            }
        }
        Ok(results)
    }

    /// Runs `region` until it ends in something other than a call of `target`.
    pub(super) fn repeat(
        &mut self,
        frame: &mut Frame<'_, 'w>,
        region: RegionId,
        args: &[Value<'w>],
        target: Target,
    ) -> Result<Values<'w>> {
        let writer = self.writer;
        // The results are carried too, and nothing reads them before the last iteration has set them.
        let result = frame.ty(frame.function[region].result);
        let unset = result.tensors().map(|ty| {
            let sizes: Vec<_> = ty.dims.iter().map(|dim| writer.size(dim.fixed().unwrap_or(0))).collect();
            writer.scalar(ty.dtype, 0.0).expand(&sizes)
        });
        let first: Values = args.iter().copied().chain(unset).collect();
        let last = writer.repeat(&first, |carried| {
            let (params, results) = carried.split_at(args.len());
            frame.nested(|frame| {
                frame.bind(region, params);
                self.region(frame, region, Some(&Iteration { target, params, results }))
            })
        });
        Ok(last?.split_off(args.len()))
    }

    /// What an iteration gives whose last node is `id`, where that may begin another iteration.
    pub(super) fn tail(
        &mut self,
        frame: &mut Frame<'_, 'w>,
        id: NodeId,
        iteration: &Iteration<'_, 'w>,
    ) -> Result<Option<Values<'w>>> {
        let function = frame.function;
        let operands = function.operands(id);
        match function.kind(id) {
            Kind::If(branches) => self.branch(frame, operands[0], *branches, Some(iteration)).map(Some),
            Kind::Call if frame.target(operands[0]) == Some(iteration.target.clone()) => {
                let args = frame.flat(&operands[1..])?;
                let fits = Value::dtypes(&args) == Value::dtypes(iteration.params);
                ensure!(fits, Unsupported, "ONNX cannot say a loop whose types change");
                Ok(Some([&[self.writer.scalar(DType::Bool, 1.0)], &args[..], iteration.results].concat()))
            }
            _ => Ok(None),
        }
    }
}
