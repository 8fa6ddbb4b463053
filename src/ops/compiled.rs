//! A region that a back end has compiled. It has the types that it was compiled for, and no meaning but its loader's.

use std::sync::Arc;

use super::Shapes;
use crate::ir::{Dim, NodeTypes, Op, OpClass, OpDef, Operation, Property, TensorType, Ty, attrs};
use crate::support::{Error, Result, count, ensure, error};
use crate::tensor::{DType, parse_dtype};

pub(super) static FAMILY: &[Op] = &[&COMPILED_REGION];

attrs! {
    pub struct CompiledAttrs {
        target: Arc<str>,
        /// The name that the region had as a global.
        symbol: Arc<str>,
        /// Of the operands after the code, with -1 for any size.
        input_dtypes: Vec<Arc<str>>,
        input_shapes: Shapes,
        /// Of the results. Several make a tuple.
        dtypes: Vec<Arc<str>>,
        shapes: Shapes,
    }
}

pub static COMPILED_REGION: OpDef =
    OpDef::evaluated("compiled_region", 1, OpClass::Opaque, compiled_type, |operation, _, _| Err(no_body(operation)))
        .summary("Runs a back end's code, a constant of `uint8`, on the further operands; not in Relay.")
        .attrs(&CompiledAttrs::specs())
        .is(Property::Variadic)
        .is(Property::Unfolded)
        .is(Property::Barrier);

fn no_body(operation: &Operation) -> Error {
    let CompiledAttrs { symbol, target, .. } = CompiledAttrs::of(operation);
    error!(Unsupported, "`{symbol}` is code for `{target}`, which only the executor runs, through that target's loader")
}

fn declared(dtypes: &[Arc<str>], Shapes(shapes): &Shapes) -> Result<Vec<TensorType>> {
    ensure!(dtypes.len() == shapes.len(), Type, "it needs a shape for each data type");
    dtypes.iter().zip(shapes).map(|(dtype, shape)| Shapes::tensor(shape, parse_dtype(dtype)?)).collect()
}

fn compiled_type(node: &NodeTypes) -> Result<Ty> {
    let (code, attrs) = (node.tensor(0)?, CompiledAttrs::of(node));
    ensure!((code.dtype, code.rank()) == (DType::U8, 1), Type, "the code must be a vector of uint8");
    let (symbol, inputs) = (&attrs.symbol, declared(&attrs.input_dtypes, &attrs.input_shapes)?);
    ensure!(inputs.len() + 1 == node.types.len(), Type, "`{symbol}` was compiled for {}", count(inputs.len(), "input"));
    for (position, wanted) in (1..).zip(&inputs) {
        let given = node.tensor(position)?;
        let fits = (given.dtype, given.rank()) == (wanted.dtype, wanted.rank())
            && given.dims.iter().zip(&wanted.dims).all(|(given, wanted)| given.unify(wanted).is_some());
        ensure!(fits, Type, "`{symbol}` was compiled for a {wanted} as input {position}");
    }
    let results = declared(&attrs.dtypes, &attrs.shapes)?;
    let are_known = !results.is_empty() && results.iter().all(|result| !result.dims.contains(&Dim::Unknown));
    ensure!(are_known, Type, "it needs a result, and every size of each");
    Ok(if let [only] = &results[..] { only.clone().into() } else { Ty::tuple(results.into_iter().map(Ty::from)) })
}
