//! Resizing images.

mod evaluate;
mod geometry;

pub use geometry::{Interpolation, Resize, Taps};

use self::evaluate::resize;
use super::checks;
use super::nn::{AVG_POOL2D, cut_planes};
use crate::ir::{Attr, AttrKind, AttrSpec, Backward, Expr, Op, OpClass, OpDef, Site, Ty};
use crate::support::Result;

pub(super) static FAMILY: &[Op] = &[&RESIZE2D, &RESIZE2D_GRAD, &UPSAMPLING, &UPSAMPLING_GRAD];

const RESIZE_ATTRS: &[AttrSpec] = &[
    AttrSpec::optional("size", AttrKind::Ints),
    AttrSpec::optional("roi", AttrKind::Floats),
    AttrSpec::str("layout", "NCHW"),
    AttrSpec::choice("method", &["linear", "nearest_neighbor", "cubic"]),
    AttrSpec::choice(
        "coordinate_transformation_mode",
        &[
            "half_pixel",
            "align_corners",
            "asymmetric",
            "pytorch_half_pixel",
            "tf_half_pixel_for_nn",
            "tf_crop_and_resize",
        ],
    ),
    AttrSpec::choice("rounding_method", &["round", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil", ""]),
    AttrSpec::float("cubic_alpha", -0.5),
    AttrSpec::int("cubic_exclude", 0),
    AttrSpec::float("extrapolation_value", 0.0),
    AttrSpec::optional("out_dtype", AttrKind::DType),
];

const UPSAMPLING_ATTRS: &[AttrSpec] = &[
    AttrSpec::required("scale_h", AttrKind::Float),
    AttrSpec::required("scale_w", AttrKind::Float),
    AttrSpec::str("layout", "NCHW"),
    AttrSpec::choice("method", &["nearest_neighbor", "bilinear", "bicubic", "linear", "cubic"]),
    AttrSpec::bool("align_corners", false),
];

pub static RESIZE2D: OpDef = resizing("image.resize2d", RESIZE_ATTRS)
    .summary("Resamples both spatial axes to `size`, from the nearest pixel or by linear or cubic interpolation.");

pub static UPSAMPLING: OpDef = resizing("nn.upsampling", UPSAMPLING_ATTRS)
    .summary("Resamples both spatial axes to a multiple of their size, with halves rounded to even.");

pub static RESIZE2D_GRAD: OpDef = resizing_grad("image.resize2d_grad", RESIZE_ATTRS)
    .summary("The gradient of `image.resize2d`'s data, from that of its result and the data's shape; not in Relay.");

pub static UPSAMPLING_GRAD: OpDef = resizing_grad("nn.upsampling_grad", UPSAMPLING_ATTRS)
    .summary("As `image.resize2d_grad`, for `nn.upsampling`; not in Relay.");

const fn resizing(name: &'static str, attrs: &'static [AttrSpec]) -> OpDef {
    OpDef::evaluated(name, 1, OpClass::Contraction, resize_type, resize).attrs(attrs).gradient(gradient).cut(cut_planes)
}

const fn resizing_grad(name: &'static str, attrs: &'static [AttrSpec]) -> OpDef {
    OpDef::evaluated(name, 2, OpClass::Contraction, grad_type, resize)
        .attrs(attrs)
        .shape_only(&[1])
        .gradient(gradient)
        .cut(cut_planes)
}

fn resize_type(site: &Site) -> Result<Ty> {
    let data = site.tensor(0)?;
    let dtype = site.find("out_dtype").and_then(|_| site.dtype("out_dtype")).unwrap_or(data.dtype);
    Ok(Ty::tensor(Resize::of(site, data)?.result_dims(data), dtype))
}

fn grad_type(site: &Site) -> Result<Ty> {
    let (grad, data) = (site.tensor(0)?, site.tensor(1)?);
    checks::floats(data)?;
    checks::same_dtype(grad, data)?;
    checks::shapes_agree(
        &grad.dims,
        &Resize::of(site, data)?.result_dims(data),
        "the shapes of the gradient and of the resized image",
    )?;
    Ok(site.types[1].clone())
}

fn gradient<'e>(backward: &Backward<'_, 'e>, operand: usize) -> Option<Expr<'e>> {
    if operand > 0 {
        return None;
    }
    let data = *backward.args.last()?;
    let grad = backward.grad().cast(data.dtype());
    let resize = Resize::of(backward, &data.tensor_type()).ok()?;
    if let (1, Some(rows), Some(columns)) = (backward.args.len(), resize.repeats(0), resize.repeats(1)) {
        let block = Attr::from([rows, columns]);
        let attrs = [("pool_size", block.clone()), ("strides", block), ("layout", backward.attr("layout").clone())];
        return Some((grad.op(&AVG_POOL2D, &attrs) * (rows * columns) as f64).typed_like(data));
    }
    let transpose = match backward.op {
        op if op == &RESIZE2D => &RESIZE2D_GRAD,
        op if op == &RESIZE2D_GRAD => &RESIZE2D,
        op if op == &UPSAMPLING => &UPSAMPLING_GRAD,
        _ => &UPSAMPLING,
    };
    let linear_part = backward.attrs().filter(|(spec, _)| !["extrapolation_value", "out_dtype"].contains(&spec.name));
    let attrs: Vec<_> = linear_part.map(|(spec, value)| (spec.name, value.clone())).collect();
    Some(backward.emitter.op(transpose, &[grad, data][..transpose.operands], &attrs).typed_like(backward.args[0]))
}
