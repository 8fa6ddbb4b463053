//! How names and strings are written in Relay text, and which names it could not read back.

use std::fmt;

use crate::support::{Result, ensure};
use crate::tensor::DType;

/// A string literal.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut rest = self.0;
        f.write_str("\"")?;
        while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\') || byte.is_ascii_control()) {
            f.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                b'\n' => f.write_str("\\n")?,
                mark @ (b'"' | b'\\') => write!(f, "\\{}", char::from(mark))?,
                control => write!(f, "\\x{control:02x}")?,
            }
            rest = &rest[at + 1..];
        }
        f.write_str(rest)?;
        f.write_str("\"")
    }
}

/// The name of a global or a dimension: bare where it can be, and else in quotes.
pub struct Spelled<'a>(pub &'a str);

impl fmt::Display for Spelled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if is_identifier(self.0) && self.0 != "_" { f.write_str(self.0) } else { Quoted(self.0).fmt(f) }
    }
}

/// Letters, digits and `_`, with no digit first.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

/// Whether the word means something of its own where an expression or an item begins.
pub fn is_keyword(word: &str) -> bool {
    const KEYWORDS: &str = "_ def type extern fn let if else match ref ref_read ref_write meta free_var True False";
    let suffix = word.strip_prefix("inf").or_else(|| word.strip_prefix("nan"));
    matches!(suffix, Some("f" | "f16" | "bf16" | "f32" | "f64")) || KEYWORDS.split(' ').any(|keyword| keyword == word)
}

/// For a data type or a type parameter.
pub fn check_type_name(name: &str) -> Result<()> {
    let is_free = !is_keyword(name) && name != "Tensor" && DType::from_name(name).is_none();
    ensure!(is_identifier(name) && is_free, Type, "`{name}` cannot name a type");
    Ok(())
}

pub(super) fn write_list<T: fmt::Display>(f: &mut fmt::Formatter, items: &[T]) -> fmt::Result {
    for (position, item) in items.iter().enumerate() {
        f.write_str(if position == 0 { "" } else { ", " })?;
        item.fmt(f)?;
    }
    Ok(())
}
