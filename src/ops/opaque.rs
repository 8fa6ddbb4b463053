//! A node of ONNX that irpass lacks. It has the types that its model declared, and no meaning.

use std::sync::Arc;

use super::checks;
use crate::ir::{
    Attr, AttrKind, Field, NodeTypes, Op, OpClass, OpDef, Operation, Property, Size, TensorType, Ty, attrs,
};
use crate::support::{Error, Result, ensure, error};
use crate::tensor::{DType, parse_dtype};

pub(super) static FAMILY: &[Op] = &[&ONNX_OPAQUE];

/// In `dtypes`, an optional output that the node leaves out.
pub const LEFT_OUT: &str = "";
/// Likewise, one that nothing reads and whose type is not declared.
pub const UNTYPED: &str = "?";

attrs! {
    pub struct OpaqueAttrs {
        op_type: Arc<str>,
        domain: Arc<str> = "".into(),
        /// Of the domain.
        version: i64 = 1,
        /// Keeps two nodes from being merged, since they may draw random numbers.
        name: Arc<str> = "".into(),
        attributes: NodeAttributes = NodeAttributes(Vec::new()),
        /// One for each output.
        dtypes: Vec<Arc<str>>,
        /// One for each output that has a data type, with -1 for a size that only a run could tell.
        shapes: Shapes,
        /// Of ONNX's own domain, where an attribute is a graph.
        opset: Option<i64> = None,
    }
}

#[derive(Clone, Debug)]
pub enum NodeAttribute {
    /// A number, a string, or a list of them that is not empty.
    Plain(Attr),
    /// Any other, as a `NodeProto` that holds nothing else.
    Encoded(Arc<[u8]>),
}

/// Each is `[name, value]`, or `[name, "encoded", bytes]`.
#[derive(Clone, Debug)]
pub struct NodeAttributes(pub Vec<(Arc<str>, NodeAttribute)>);

impl Field for NodeAttributes {
    const KIND: AttrKind = AttrKind::Other("a list of pairs of a name and a value");

    fn read(value: &Attr) -> Option<Self> {
        let entry = |entry: &Attr| match entry.as_list()? {
            [name, value] => Some((Field::read(name)?, NodeAttribute::Plain(Field::read(value)?))),
            [name, form, bytes] if form.as_str() == Some("encoded") => {
                Some((Field::read(name)?, NodeAttribute::Encoded(Field::read(bytes)?)))
            }
            _ => None,
        };
        value.as_list()?.iter().map(entry).collect::<Option<_>>().map(Self)
    }

    fn write(self) -> Attr {
        let entry = |(name, value): (Arc<str>, NodeAttribute)| match value {
            NodeAttribute::Plain(value) => Attr::from([Attr::from(name), value]),
            NodeAttribute::Encoded(bytes) => Attr::from([Attr::from(name), "encoded".into(), bytes.into()]),
        };
        self.0.into_iter().map(entry).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Shapes(pub Vec<Vec<Size>>);

impl Shapes {
    /// The type with one of the shapes, in which -1 is `?`.
    pub(super) fn tensor(shape: &[Size], dtype: DType) -> Result<TensorType> {
        let sizes = shape.iter().map(|size| if size.number() == Some(-1) { Size::UNKNOWN } else { size.clone() });
        Ok(TensorType { dims: checks::dims(sizes, "an entry of `shapes`")?, dtype })
    }
}

impl Field for Shapes {
    const KIND: AttrKind = AttrKind::Other("a list of shapes");
    const HOLDS_SIZES: bool = true;

    fn read(value: &Attr) -> Option<Self> {
        value.as_list()?.iter().map(Vec::<Size>::read).collect::<Option<_>>().map(Self)
    }

    fn write(self) -> Attr {
        self.0.into()
    }
}

pub static ONNX_OPAQUE: OpDef =
    OpDef::evaluated("onnx.opaque", 0, OpClass::Opaque, declared_type, |operation, _, _| Err(cannot_run(operation)))
        .summary("A node of ONNX that irpass lacks, which is written back as it was and cannot run; not in Relay.")
        .attrs(&OpaqueAttrs::specs())
        .optional_operands(usize::MAX)
        .is(Property::Unfolded);

fn cannot_run(operation: &Operation) -> Error {
    let OpaqueAttrs { domain, op_type, .. } = OpaqueAttrs::of(operation);
    let dot = if domain.is_empty() { "" } else { "." };
    error!(Unsupported, "irpass cannot run {domain}{dot}{op_type}; a host can register it, or offload it to a back end")
}

fn declared_type(node: &NodeTypes) -> Result<Ty> {
    (0..node.types.len()).try_for_each(|operand| node.tensor(operand).map(drop))?;
    let OpaqueAttrs { op_type, dtypes, shapes: Shapes(shapes), .. } = OpaqueAttrs::of(node);
    ensure!(!op_type.is_empty(), Type, "`op_type` cannot be empty");
    let dtypes = Vec::from_iter(dtypes.iter().filter(|dtype| ![LEFT_OUT, UNTYPED].contains(&&***dtype)));
    ensure!(
        !shapes.is_empty() && shapes.len() == dtypes.len(),
        Type,
        "it needs a result, and a shape for each data type"
    );
    let tensor = |(dtype, shape): (&Arc<str>, &Vec<Size>)| Shapes::tensor(shape, parse_dtype(dtype)?).map(Ty::from);
    let results = dtypes.into_iter().zip(&shapes).map(tensor).collect::<Result<Vec<_>>>()?;
    let ty = if let [only] = &results[..] { only.clone() } else { Ty::tuple(results) };
    if node.running && ty.has_dynamic_dims() {
        return Err(cannot_run(node));
    }
    Ok(ty)
}
