//! What an operator or a pass declares about its attributes.

use std::fmt;

use super::{Attr, Quoted};
use crate::support::{Result, bail};
use crate::tensor::parse_dtype;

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

    pub fn is_default(&self, value: &Attr) -> bool {
        match (self.preset, value) {
            (Preset::Str(default), Attr::Str(text)) => default == &**text,
            (Preset::Ints(default), Attr::List(items)) => {
                default.len() == items.len() && default.iter().zip(&**items).all(|(&int, item)| Attr::Int(int) == *item)
            }
            _ => self.default().as_ref() == Some(value),
        }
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
            (AttrKind::DType, Some(name)) => Some(parse_dtype(name).map_err(|error| error.context(self.name))?.into()),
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
