//! The regions that a back end has compiled, as our own exporter writes them.

use super::{ANY_NUMBER, Row, row};
use crate::ir::{Expr, Size};
use crate::onnx::compiled::SYMBOLIC;
use crate::onnx::import::call::ImportedNode;
use crate::ops::{self, CompiledAttrs, Shapes};
use crate::support::{Result, ensure, error};

pub static ROWS: &[Row] =
    &[row("irpass.backend.CompiledRegion", 1, ANY_NUMBER, "target symbol inputs dtypes ranks sizes", compiled_region)];

fn compiled_region<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (mut operands, sizes) = (c.all_inputs()?, c.or::<Vec<i64>>("sizes", Vec::new())?);
    let mut symbolic = Vec::new().into_iter();
    if let Some(last) = operands.pop_if(|_| sizes.contains(&SYMBOLIC)) {
        let known = c.importer().sizes(last);
        symbolic = known.ok_or_else(|| c.depends_on(last, "each size that it was compiled for"))?.into_iter();
    }
    let misfit = || error!(Format, "`inputs`, `dtypes`, `ranks` and `sizes` do not fit together");
    let mut sizes = sizes.into_iter();
    let mut size = || sizes.next().and_then(|size| if size == SYMBOLIC { symbolic.next() } else { Some(size.into()) });
    let shape = |rank: i64| (0..rank).map(|_| size()).collect::<Option<Vec<Size>>>().filter(|_| rank >= 0);
    let mut input_shapes =
        c.required::<Vec<i64>>("ranks")?.into_iter().map(shape).collect::<Option<Vec<_>>>().ok_or_else(misfit)?;
    let mut input_dtypes = Vec::from_iter(c.required::<Vec<&str>>("dtypes")?.into_iter().map(Into::into));
    let inputs = usize::try_from(c.required::<i64>("inputs")?).unwrap_or(usize::MAX);
    let fits = size().is_none() && inputs <= input_shapes.len() && input_shapes.len() == input_dtypes.len();
    ensure!(fits, Format, "{}", misfit().message());
    let (dtypes, shapes) = (input_dtypes.split_off(inputs), Shapes(input_shapes.split_off(inputs)));
    let (target, symbol) = (c.required::<&str>("target")?.into(), c.required::<&str>("symbol")?.into());
    let attrs = CompiledAttrs { target, symbol, input_dtypes, input_shapes: Shapes(input_shapes), dtypes, shapes };
    Ok(c.emitter.op(&ops::COMPILED_REGION, &operands, attrs))
}
