//! Attribute values, and what an operator declares about its attributes.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::support::{Result, Symbol, bail};
use crate::tensor::DType;

/// Floats compare by bits, so `0.0` and `-0.0` differ and NaN equals itself.
#[derive(Clone, Debug)]
pub enum Attr {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Arc<str>),
    List(Arc<[Attr]>),
}

impl Attr {
    pub fn is_none(&self) -> bool {
        matches!(self, Attr::None)
    }

    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Attr::Int(value) => Some(value),
            Attr::Bool(value) => Some(value.into()),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Attr::Float(value) = *self { Some(value) } else { self.as_int().map(|value| value as f64) }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Attr::Str(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Attr]> {
        if let Attr::List(items) = self { Some(items) } else { None }
    }

    pub fn as_ints(&self) -> Option<Vec<i64>> {
        self.as_list()?.iter().map(Attr::as_int).collect()
    }
}

impl PartialEq for Attr {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Attr::None, Attr::None) => true,
            (Attr::Bool(a), Attr::Bool(b)) => a == b,
            (Attr::Int(a), Attr::Int(b)) => a == b,
            (Attr::Float(a), Attr::Float(b)) => a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()),
            (Attr::Str(a), Attr::Str(b)) => a == b,
            (Attr::List(a), Attr::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Attr {}

impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Attr::None => {}
            Attr::Bool(value) => value.hash(state),
            Attr::Int(value) => value.hash(state),
            Attr::Float(value) => (if value.is_nan() { 1 } else { value.to_bits() }).hash(state),
            Attr::Str(text) => text.hash(state),
            Attr::List(items) => items.hash(state),
        }
    }
}

macro_rules! attr_from {
    ($($value:ident: $rust:ty => $attr:expr;)*) => {$(
        impl From<$rust> for Attr {
            fn from($value: $rust) -> Self {
                $attr
            }
        }
    )*};
}

attr_from! {
    value: bool => Attr::Bool(value);
    value: i32 => Attr::Int(value.into());
    value: i64 => Attr::Int(value);
    value: usize => Attr::Int(i64::try_from(value).unwrap_or(i64::MAX));
    value: f64 => Attr::Float(value);
    text: &str => Attr::Str(text.into());
    text: String => Attr::Str(text.into());
    dtype: DType => dtype.name().into();
}

impl<T: Into<Attr>> FromIterator<T> for Attr {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Attr::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: Into<Attr> + Clone> From<&[T]> for Attr {
    fn from(items: &[T]) -> Self {
        items.iter().cloned().collect()
    }
}

impl<T: Into<Attr>> From<Vec<T>> for Attr {
    fn from(items: Vec<T>) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Attr>, const N: usize> From<[T; N]> for Attr {
    fn from(items: [T; N]) -> Self {
        items.into_iter().collect()
    }
}

impl<T: Into<Attr>> From<Option<T>> for Attr {
    fn from(value: Option<T>) -> Self {
        value.map_or(Attr::None, Into::into)
    }
}

/// As in Relay text; reads back exactly.
impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Attr::None => f.write_str("None"),
            Attr::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Attr::Int(value) => write!(f, "{value}"),
            Attr::Float(value) if value.is_nan() => f.write_str("nanf"),
            Attr::Float(value) => write!(f, "{}f", format!("{value:?}").trim_end_matches(".0")),
            Attr::Str(text) => write!(f, "{}", Quoted(text)),
            Attr::List(items) => {
                f.write_str("[")?;
                super::types::write_list(f, items)?;
                f.write_str("]")
            }
        }
    }
}

/// A string literal of Relay text.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                '\n' => f.write_str("\\n")?,
                _ if c.is_ascii_control() => write!(f, "\\x{:02x}", c as u32)?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

/// Letters, digits and `_`, with no digit first.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

/// The attributes of a function, such as `Primitive=1`, in the order in which they were set.
#[derive(Clone, Debug, Default)]
pub struct FunctionAttrs(Vec<(Symbol, Attr)>);

impl FunctionAttrs {
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(key, _)| key.as_str() == name).map(|(_, value)| value)
    }

    pub fn with(mut self, name: &str, value: impl Into<Attr>) -> Self {
        match self.0.iter_mut().find(|(key, _)| key.as_str() == name) {
            Some((_, slot)) => *slot = value.into(),
            None => self.0.push((name.into(), value.into())),
        }
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.retain(|(key, _)| key.as_str() != name);
        self
    }

    pub fn entries(&self) -> &[(Symbol, Attr)] {
        &self.0
    }

    /// Whether the attribute is there and not zero.
    pub fn flag(&self, name: &str) -> bool {
        self.get(name).and_then(Attr::as_int).is_some_and(|value| value != 0)
    }

    pub fn is_primitive(&self) -> bool {
        self.flag("Primitive")
    }

    pub fn composite(&self) -> Option<&str> {
        self.get("Composite")?.as_str()
    }

    pub fn compiler(&self) -> Option<&str> {
        self.get("Compiler")?.as_str()
    }

    /// Whether `partition` or `offload` cut the function out for a back end, which expects the body as it is.
    pub fn is_partitioned(&self) -> bool {
        self.composite().is_some() || self.compiler().is_some()
    }

    /// Whether the function stands for one kernel: it is fused or partitioned.
    pub fn is_kernel(&self) -> bool {
        self.is_primitive() || self.is_partitioned()
    }
}

/// Order does not count.
impl PartialEq for FunctionAttrs {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && self.0.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

/// What values an attribute takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttrKind {
    Bool,
    Int,
    Float,
    Str,
    /// One of these strings.
    Choice(&'static [&'static str]),
    /// The name of a data type. `""` and `"void"` read as `None`.
    DType,
    /// A list of integers. A lone integer reads as a list of one.
    Ints,
    Floats,
    Strs,
    /// Anything; the type rule checks it.
    Any,
    /// Repeats the operand of this number, as TVM's `arange` does. It is dropped on reading.
    Operand(usize),
}

/// An attribute's default, in a form that a `static` can hold.
#[derive(Clone, Copy, Debug)]
pub enum Preset {
    Required,
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(&'static str),
    Ints(&'static [i64]),
    /// The default of an operator that the host registered.
    Value(&'static Attr),
}

#[derive(Clone, Copy, Debug)]
pub struct AttrSpec {
    pub name: &'static str,
    pub kind: AttrKind,
    pub preset: Preset,
}

impl AttrSpec {
    pub const fn required(name: &'static str, kind: AttrKind) -> Self {
        Self { name, kind, preset: Preset::Required }
    }

    /// An attribute whose default is `None`.
    pub const fn optional(name: &'static str, kind: AttrKind) -> Self {
        Self { name, kind, preset: Preset::None }
    }

    pub const fn bool(name: &'static str, default: bool) -> Self {
        Self { name, kind: AttrKind::Bool, preset: Preset::Bool(default) }
    }

    pub const fn int(name: &'static str, default: i64) -> Self {
        Self { name, kind: AttrKind::Int, preset: Preset::Int(default) }
    }

    pub const fn float(name: &'static str, default: f64) -> Self {
        Self { name, kind: AttrKind::Float, preset: Preset::Float(default) }
    }

    pub const fn str(name: &'static str, default: &'static str) -> Self {
        Self { name, kind: AttrKind::Str, preset: Preset::Str(default) }
    }

    /// One of `choices`, by default the first.
    pub const fn choice(name: &'static str, choices: &'static [&'static str]) -> Self {
        Self { name, kind: AttrKind::Choice(choices), preset: Preset::Str(choices[0]) }
    }

    pub const fn ints(name: &'static str, default: &'static [i64]) -> Self {
        Self { name, kind: AttrKind::Ints, preset: Preset::Ints(default) }
    }

    /// `None` where the attribute is required.
    pub fn default(&self) -> Option<Attr> {
        Some(match self.preset {
            Preset::Required => return None,
            Preset::None => Attr::None,
            Preset::Bool(value) => value.into(),
            Preset::Int(value) => value.into(),
            Preset::Float(value) => value.into(),
            Preset::Str(text) => text.into(),
            Preset::Ints(values) => values.into(),
            Preset::Value(value) => value.clone(),
        })
    }

    /// The one form in which `value` is stored, so that equal meanings compare equal. `None` gives the default.
    pub fn normalise(&self, value: &Attr) -> Result<Attr> {
        let float = |value: &Attr| value.as_float().map(Attr::Float);
        let int = |value: &Attr| match *value {
            Attr::Float(whole) if whole.fract() == 0.0 && whole.abs() < 1e15 => Some(Attr::Int(whole as i64)),
            _ => value.as_int().map(Attr::Int),
        };
        let list = |item: &dyn Fn(&Attr) -> Option<Attr>| {
            value.as_list().unwrap_or(std::slice::from_ref(value)).iter().map(item).collect::<Option<Attr>>()
        };
        let normal = match (self.kind, value.as_str()) {
            _ if value.is_none() => self.default(),
            (AttrKind::Operand(_), _) => Some(Attr::None),
            (AttrKind::DType, Some("" | "void")) => self.default(),
            (AttrKind::DType, Some(name)) => Some(DType::parse(name).map_err(|error| error.context(self.name))?.into()),
            (AttrKind::Choice(choices), Some(text)) => choices.contains(&text).then(|| value.clone()),
            (AttrKind::Str, Some(_)) | (AttrKind::Any, _) => Some(value.clone()),
            (AttrKind::Bool, _) => {
                value.as_int().filter(|flag| (0..=1).contains(flag)).map(|flag| Attr::Bool(flag == 1))
            }
            (AttrKind::Int, _) => int(value),
            (AttrKind::Float, _) => float(value),
            (AttrKind::Ints, _) => list(&int),
            (AttrKind::Floats, _) => list(&float),
            (AttrKind::Strs, _) => list(&|item| item.as_str().map(|_| item.clone())),
            (AttrKind::DType | AttrKind::Choice(_) | AttrKind::Str, None) => None,
        };
        let Some(normal) = normal else { bail!(Type, "`{}` must be {}, not {value}", self.name, self.kind) };
        Ok(normal)
    }
}

impl fmt::Display for AttrKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            AttrKind::Bool => "True or False",
            AttrKind::Int => "an integer",
            AttrKind::Float => "a number",
            AttrKind::Str => "a string",
            AttrKind::Choice(choices) => {
                return write!(f, "one of {}", crate::support::join(choices.iter().map(|choice| Quoted(choice))));
            }
            AttrKind::DType => "a data type",
            AttrKind::Ints => "a list of integers",
            AttrKind::Floats => "a list of numbers",
            AttrKind::Strs => "a list of names",
            AttrKind::Any | AttrKind::Operand(_) => "a value",
        })
    }
}
