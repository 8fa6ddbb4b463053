use std::fmt;
use std::sync::Arc;

use super::{Attr, AttrSpec, Op, Site, Ty};
use crate::support::{ErrorCode, Result, bail, count, did_you_mean, ensure, error, join};
use crate::tensor::{DType, Tensor};

/// An operator with a value for each of its attributes, defaults filled in.
///
/// The typed getters take a name from the operator's record, and panic on any other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    pub op: Op,
    values: Option<Arc<Vec<Attr>>>,
}

impl Operation {
    pub fn new(op: Op, attrs: &[(&str, Attr)]) -> Result<Self> {
        if op.attrs.is_empty() && attrs.is_empty() {
            return Ok(Self { op, values: None });
        }
        let mut given = vec![None; op.attrs.len()];
        for (name, value) in attrs {
            let (index, value) = Self::normalise(op, name, value)?;
            ensure!(given[index].replace(value).is_none(), Type, "{}: `{name}` is given twice", op.name);
        }
        let complete = |(value, spec): (Option<Attr>, &AttrSpec)| {
            value
                .or_else(|| spec.default())
                .ok_or_else(|| error!(Type, "{} needs the attribute `{}`", op.name, spec.name))
        };
        let values = given.into_iter().zip(op.attrs).map(complete).collect::<Result<_>>()?;
        Ok(Self { op, values: Some(Arc::new(values)) })
    }

    /// The position of `op`'s attribute `name`.
    pub fn attr_position(op: Op, name: &str) -> Result<usize> {
        let Some(index) = op.attrs.iter().position(|spec| spec.name == name) else {
            let names = || op.attrs.iter().map(|spec| spec.name);
            let mut hint = did_you_mean(name, names());
            if hint.is_empty() && !op.attrs.is_empty() {
                hint = format!("; it has {}", join(names()));
            }
            bail!(Type, "{} has no attribute `{name}`{hint}", op.name);
        };
        Ok(index)
    }

    /// The position of `op`'s attribute `name`, and `value` as it would be stored there.
    pub fn normalise(op: Op, name: &str, value: &Attr) -> Result<(usize, Attr)> {
        let index = Self::attr_position(op, name)?;
        Ok((index, op.attrs[index].normalise(value).map_err(|error| error.context(op.name))?))
    }

    /// The same operation with some attributes changed.
    pub fn with(&self, changes: &[(&str, Attr)]) -> Result<Self> {
        let mut values = self.values().to_vec();
        for (name, value) in changes {
            let (index, value) = Self::normalise(self.op, name, value)?;
            values[index] = value;
        }
        Ok(Self { op: self.op, values: (!values.is_empty()).then(|| Arc::new(values)) })
    }

    /// In the order of the record.
    pub fn values(&self) -> &[Attr] {
        self.values.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn attrs(&self) -> impl Iterator<Item = (&'static AttrSpec, &Attr)> {
        self.op.attrs.iter().zip(self.values())
    }

    /// The attributes that differ from their defaults.
    pub fn explicit_attrs(&self) -> impl Iterator<Item = (&'static str, &Attr)> {
        self.attrs().filter(|(spec, value)| !spec.is_default(value)).map(|(spec, value)| (spec.name, value))
    }

    /// `None` where the operator has no such attribute.
    pub fn find(&self, name: &str) -> Option<&Attr> {
        self.attrs().find(|(spec, _)| spec.name == name).map(|(_, value)| value)
    }

    pub fn attr(&self, name: &str) -> &Attr {
        self.find(name).unwrap_or_else(|| panic!("{} has no attribute {name}", self.op.name))
    }

    fn typed<'a, T>(&'a self, name: &str, read: impl FnOnce(&'a Attr) -> Option<T>) -> T {
        read(self.attr(name)).unwrap_or_else(|| panic!("{}'s attribute {name} is read as the wrong kind", self.op.name))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name) != 0
    }

    pub fn int(&self, name: &str) -> i64 {
        self.typed(name, Attr::as_int)
    }

    pub fn float(&self, name: &str) -> f64 {
        self.typed(name, Attr::as_float)
    }

    pub fn str(&self, name: &str) -> &str {
        self.typed(name, Attr::as_str)
    }

    pub fn ints(&self, name: &str) -> Vec<i64> {
        self.typed(name, Attr::as_ints)
    }

    pub fn optional_int(&self, name: &str) -> Option<i64> {
        self.attr(name).as_int()
    }

    pub fn optional_ints(&self, name: &str) -> Option<Vec<i64>> {
        self.attr(name).as_ints()
    }

    pub fn dtype(&self, name: &str) -> Option<DType> {
        DType::from_name(self.attr(name).as_str()?)
    }

    /// Applies the type rule. `values` holds the operands that are constants.
    pub fn result_type(&self, types: &[Ty], values: &[Option<Tensor>]) -> Result<Ty> {
        self.apply_type_rule(&Site { operation: self, types, values, running: false })
    }

    /// Applies the type rule just before evaluation: `types` have no open dimension and `values` holds at least the
    /// `shape_from` operands, so the result has none either.
    pub fn running_type(&self, types: &[Ty], values: &[Option<Tensor>]) -> Result<Ty> {
        let ty = self.apply_type_rule(&Site { operation: self, types, values, running: true });
        let ty =
            ty.map_err(|error| if error.code() == ErrorCode::Type { error.with_code(ErrorCode::Run) } else { error })?;
        ensure!(!ty.has_open_dims(), Run, "{}: the type rule leaves {ty} open on ({})", self.op.name, join(types));
        Ok(ty)
    }

    fn apply_type_rule(&self, site: &Site) -> Result<Ty> {
        let (name, given) = (self.op.name, site.types.len());
        ensure!(given == self.op.operands, Type, "{name} takes {}, not {given}", count(self.op.operands, "operand"));
        let ty = (self.op.type_rule)(site).and_then(|ty| ty.check_limits().map(|()| ty));
        ty.map_err(|error| error.context(format_args!("{name}({})", join(site.types))))
    }
}

/// The name and the attributes that differ from their defaults.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let attrs = join(self.explicit_attrs().map(|(name, value)| format!("{name}={value}")));
        if attrs.is_empty() { f.write_str(self.op.name) } else { write!(f, "{}({attrs})", self.op.name) }
    }
}
