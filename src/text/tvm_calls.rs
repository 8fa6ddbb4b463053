//! Calls that TVM prints, and that have a plainer form here.

use super::parser::{Parser, meta_reference};
use crate::ir::{Attr, NodeId};
use crate::support::Result;

/// Whether the operator only says where its operand is kept.
pub fn places_on_device(name: &str) -> bool {
    matches!(name, "on_device" | "device_copy")
}

impl Parser<'_> {
    /// Reads the brackets after such an operator. The call is its operand.
    pub fn placed_value(&mut self) -> Result<NodeId> {
        self.scanner.expect("(")?;
        let value = self.expression()?;
        while self.scanner.more_items(")", false)? {
            let has_name = self.attr_name().is_some();
            if meta_reference(&mut self.scanner)?.is_none() {
                if !has_name {
                    return Err(self.scanner.expected("an attribute"));
                }
                self.function_attr()?;
            }
        }
        Ok(value)
    }
}

/// Puts numbers in the place of `None` among the bounds of a `strided_slice`. They are TVM's, so a slice that runs
/// backwards to `None` ends before the first element is taken.
pub fn fill_slice_bounds(attrs: &mut [(&str, Attr)]) {
    let find = |wanted: &str| attrs.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    let by_size = find("slice_mode").and_then(Attr::as_str) == Some("size");
    let strides = find("strides").and_then(Attr::as_list).filter(|_| !by_size).unwrap_or_default().to_vec();
    for (name, value) in attrs {
        let (forwards, backwards) = match *name {
            "begin" => (0, i64::MAX),
            "end" if by_size => (-1, -1),
            "end" => (i64::MAX, 0),
            _ => continue,
        };
        let Some(bounds) = value.as_list() else { continue };
        let fill = |(entry, bound): (usize, &Attr)| match strides.get(entry).and_then(Attr::as_int) {
            _ if !bound.is_none() => bound.clone(),
            Some(..0) => backwards.into(),
            _ => forwards.into(),
        };
        *value = bounds.iter().enumerate().map(fill).collect();
    }
}
