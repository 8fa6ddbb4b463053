//! Which of the caller's outputs lie in the memory of its inputs.

use std::ops::Range;

use super::step::Update;
use crate::support::{Result, ensure};
use crate::tensor::{Destination, Tensor};

/// A smaller output costs less to stage than a plan of its own does.
const MIN_UPDATED_BYTES: usize = 1024;

/// Room for the answers, which one run leaves to the next.
#[derive(Default)]
pub struct Overlap {
    /// The memory that some tensors take, as sorted ranges that lie apart. Each has the position of its tensor, if it is one.
    ranges: Vec<(Range<usize>, Option<usize>)>,
    /// The large outputs that are just one input each, in order.
    pub updates: Vec<Update>,
}

impl Overlap {
    pub fn check_apart(&mut self, outputs: &[Destination]) -> Result<()> {
        self.list(outputs.iter().map(Destination::tensor));
        ensure!(self.ranges.iter().all(|(_, alone)| alone.is_some()), Argument, "two outputs overlap");
        Ok(())
    }

    pub fn find(&mut self, inputs: &[Tensor], outputs: &[Destination]) {
        self.list(inputs.iter());
        self.updates.clear();
        for (result, output) in outputs.iter().map(|output| output.tensor().addresses()).enumerate() {
            if output.len() >= MIN_UPDATED_BYTES
                && let Some(&(ref range, Some(input))) = self.first_in(&output)
                && *range == output
            {
                self.updates.push(Update { input, result });
            }
        }
    }

    /// Whether any of the inputs of [`Self::find`] lies in `addresses`.
    pub fn has_input_in(&self, addresses: &Range<usize>) -> bool {
        self.first_in(addresses).is_some()
    }

    fn first_in(&self, addresses: &Range<usize>) -> Option<&(Range<usize>, Option<usize>)> {
        let first = self.ranges.partition_point(|(range, _)| range.end <= addresses.start);
        self.ranges.get(first).filter(|(range, _)| range.start < addresses.end)
    }

    fn list<'t>(&mut self, tensors: impl Iterator<Item = &'t Tensor>) {
        self.ranges.clear();
        self.ranges.extend(tensors.map(Tensor::addresses).zip((0..).map(Some)).filter(|(range, _)| !range.is_empty()));
        self.ranges.sort_unstable_by_key(|(range, _)| range.start);
        self.ranges.dedup_by(|(later, _), (earlier, alone)| {
            let overlaps = later.start < earlier.end;
            if overlaps {
                (earlier.end, *alone) = (earlier.end.max(later.end), None);
            }
            overlaps
        });
    }
}
