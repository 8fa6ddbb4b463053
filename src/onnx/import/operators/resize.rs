//! Resampling. An image uses `image.resize2d` where that means the same; anything else is written out
//! axis by axis, as weighted sums of the elements at computed indices.

use super::{Row, along, row, widened};
use crate::ir::{Expr, Size};
use crate::onnx::import::call::{ImportedNode, flat};
use crate::onnx::import::shapes::sizes_of;
use crate::ops::{self, Coordinates, ResizeAttrs, ResizeMethod, RoundingMethod, checks::distinct_axes};
use crate::support::{Result, bail, ensure};
use crate::tensor::DType::{F32, I64};

const RESIZE: &str = "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
                      keep_aspect_ratio_policy mode nearest_mode";

pub static ROWS: &[Row] =
    &[row("Resize", 10, 4, RESIZE, resize), row("Upsample", 7, 2, "mode scales", resize).until(9)];

/// The first five are also names of `image.resize2d`.
const COORDINATES: &[&str] = &[
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "half_pixel_symmetric",
    "tf_crop_and_resize",
];

/// Of a scale that gives a symbolic size. The sizes that a finer one gives depend on how `float32` rounds.
const MAX_DENOMINATOR: i64 = 64;

struct Settings {
    method: &'static str,
    coordinates: &'static str,
    /// `None` in the first opsets, which round down when they enlarge and up when they shrink.
    rounding: Option<&'static str>,
    cubic_alpha: f64,
    excludes_outside: bool,
    smooths: bool,
    extrapolation: f64,
}

/// What happens along one axis, as scalars.
struct Axis<'a> {
    number: usize,
    from: Expr<'a>,
    /// The one `int64` among these `float32`s.
    to: Expr<'a>,
    scale: Expr<'a>,
    /// Whether the scale is the ratio of the sizes, where that is sure.
    is_exact: Option<bool>,
    /// The start and the end of the crop, as shares of the axis.
    crop: Option<[Expr<'a>; 2]>,
}

fn resize<'a>(c: &ImportedNode<'a>) -> Result<Expr<'a>> {
    let (x, is_early) = (c.input(0)?, c.opset < 11);
    let method = c.choice("mode", &["nearest", "linear", "cubic", "bilinear"])?;
    let rounding = c.choice("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])?;
    let settings = Settings {
        method: if method == "bilinear" { "linear" } else { method },
        coordinates: if is_early { "asymmetric" } else { c.choice("coordinate_transformation_mode", COORDINATES)? },
        rounding: (!is_early).then_some(rounding),
        cubic_alpha: c.or("cubic_coeff_a", -0.75)?,
        excludes_outside: c.or("exclude_outside", false)?,
        smooths: c.or("antialias", false)? && method != "nearest",
        extrapolation: c.or("extrapolation_value", 0.0)?,
    };
    ensure!(x.dtype().is_float() || method == "nearest", Unsupported, "{} cannot be interpolated", x.dtype());
    let mut axes = axes(c, x, &settings)?;
    axes.retain(|axis| {
        axis.crop.is_some() || !axis.is_unchanged(c, x) || settings.coordinates == "tf_half_pixel_for_nn"
    });
    if let Some(resized) = as_image(c, x, &axes, &settings) {
        return Ok(resized);
    }
    let start = if method == "nearest" { x } else { widened(x) };
    let mut resized = axes.iter().try_fold(start, |x, axis| axis.resample(c, x, &settings))?;
    for axis in axes.iter().filter(|axis| axis.crop.is_some()) {
        let at = along(axis.coordinates(&settings), axis.number, x.rank());
        resized =
            at.less(0.0).with(&ops::LOGICAL_OR, at.greater(axis.from - 1.0)).select(settings.extrapolation, resized);
    }
    Ok(resized.cast(x.dtype()))
}

fn axes<'a>(c: &ImportedNode<'a>, x: Expr<'a>, settings: &Settings) -> Result<Vec<Axis<'a>>> {
    let numbers = c
        .get::<Vec<i64>>("axes")?
        .map_or_else(|| Ok((0..x.rank()).collect()), |axes| distinct_axes(&axes, x.rank()))?;
    // An empty tensor stands for an input that is left out.
    let list = |value: Option<Expr<'a>>, name: &str, len: usize| -> Result<Option<Vec<Expr<'a>>>> {
        let entries = value.map(|value| c.elements(flat(value), name)).transpose()?.filter(|list| !list.is_empty());
        ensure!(entries.as_ref().is_none_or(|list| list.len() == len), Type, "{name} needs {len} entries");
        Ok(entries)
    };
    let stated = c
        .get::<Vec<f64>>("scales")?
        .map(|scales| c.emitter.constant(crate::tensor::Tensor::from_f64(F32, &[scales.len()], &scales)));
    let scales = stated.or(c.optional(if c.opset < 11 { 1 } else { 2 })).map(|scales| scales.cast(F32));
    let (scales, sizes) = (list(scales, "`scales`", numbers.len())?, list(c.optional(3), "`sizes`", numbers.len())?);
    let has_scales = scales.is_some();
    let crops = settings.coordinates == "tf_crop_and_resize";
    let roi = list(c.optional(1).filter(|_| crops).map(|roi| roi.cast(F32)), "`roi`", 2 * numbers.len())?;
    ensure!(roi.is_some() == crops, Type, "`roi` is missing");

    let from: Vec<Expr> = numbers.iter().map(|&axis| x.size_along(&[axis]).cast(F32)).collect();
    let policy = c.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let (scales, sizes): (Vec<Expr>, Vec<Expr>) = match (scales, sizes) {
        (Some(scales), None) => scales.iter().zip(&from).map(|(&scale, &from)| (scale, (from * scale).floor())).unzip(),
        (None, Some(sizes)) => {
            let ratios: Vec<Expr> = sizes.iter().zip(&from).map(|(size, &from)| size.cast(F32) / from).collect();
            match policy {
                "stretch" => (ratios, sizes),
                policy => {
                    let pick = if policy == "not_larger" { &ops::MINIMUM } else { &ops::MAXIMUM };
                    let scale = ratios.iter().fold(ratios[0], |so_far, &ratio| so_far.with(pick, ratio));
                    from.iter().map(|&from| (scale, (from * scale).round())).unzip()
                }
            }
        }
        _ => bail!(Type, "it needs `scales` or `sizes`, and not both"),
    };
    let must_be_exact = settings.coordinates == "align_corners" && has_scales;
    let axis = |(entry, &number): (usize, &usize)| {
        let (importer, scale, from) = (c.importer(), scales[entry], from[entry]);
        ensure!(c.known_float(scale).is_none_or(|scale| scale > 0.0), Type, "a scale or a size is not positive");
        let (mut to, size) = (sizes[entry].cast(I64), x.dims()[number].size());
        let mut is_exact = match [from, scale, to].map(|value| c.known_float(value)) {
            [Some(from), Some(scale), Some(to)] => Some((from * scale - to).abs() <= 1e-6 * to),
            [_, Some(scale), _] if scale.fract() == 0.0 => Some(true),
            _ => (!has_scales && policy == "stretch").then_some(true),
        };
        let reason = "runtimes disagree on `align_corners` where a scale gives no whole size";
        let fraction = c.known_float(scale).and_then(|scale| Size::fraction_of(scale, MAX_DENOMINATOR));
        if let Some([times, over]) = fraction.filter(|_| size.is_symbolic() && c.emitter.can_write(&size)) {
            let (scaled, whole) = (&size * &times, (size * times).floor_div(&over));
            if must_be_exact {
                importer.assume_case(&scaled, &whole * &over, reason);
            }
            (to, is_exact) = (c.emitter.size(&whole), (must_be_exact || scaled == whole * over).then_some(true));
        }
        if must_be_exact {
            let unknown = || c.depends_on(to, "whether a scale gives a whole size under `align_corners`");
            ensure!(is_exact.ok_or_else(unknown)?, Unsupported, "{reason}");
        }
        let crop = roi.as_ref().map(|roi| [roi[entry], roi[numbers.len() + entry]]);
        Ok(Axis { number, from, to: importer.count(to), scale, is_exact, crop })
    };
    numbers.iter().enumerate().map(axis).collect()
}

fn as_image<'a>(c: &ImportedNode<'a>, x: Expr<'a>, axes: &[Axis<'a>], settings: &Settings) -> Option<Expr<'a>> {
    let is_plain =
        x.rank() == 4 && !axes.is_empty() && !settings.smooths && COORDINATES[..4].contains(&settings.coordinates);
    let mut size = is_plain.then(|| sizes_of(x).split_off(2))?;
    for axis in axes {
        let enlarges = c.known_float(axis.scale).is_some_and(|scale| scale >= 1.0);
        (axis.is_exact? && (settings.rounding.is_some() || enlarges)).then_some(())?;
        let (size, to) = (&mut size[axis.number.checked_sub(2)?], c.importer().size(axis.to)?);
        let factor = to.floor_div(&*size).number();
        let whole_factor = factor.filter(|&factor| &*size * factor == to);
        let is_fixed = !size.is_symbolic() && !to.is_symbolic();
        // At a whole factor, `image.resize2d` rounds these coordinates down whatever it is told.
        let floors = settings.method == "nearest" && settings.coordinates == "asymmetric";
        let differs = match (whole_factor, settings.rounding) {
            (Some(1), _) | (_, None | Some("floor")) | (Some(2), Some("round_prefer_floor")) => false,
            (None, _) => floors && !is_fixed,
            _ => floors,
        };
        (!differs && !size.is_unknown()).then(|| *size = to)?;
    }
    // ONNX cannot say what the operator does in these cases on a dynamic image, so the model could not be written again.
    let is_odd = x.dtype() == crate::tensor::DType::F64 || size.iter().any(|size| matches!(size.number(), Some(0 | 1)));
    let is_fixed = x.fixed_size_along(&[2, 3]).is_some() && size.iter().all(|size| size.number().is_some());
    (c.importer().can_write(&size) && (is_fixed || !is_odd || settings.method == "nearest")).then_some(())?;
    let attrs = ResizeAttrs {
        size: Some(size),
        method: ResizeMethod::named(settings.method).unwrap_or(ResizeMethod::Nearest),
        coordinate_transformation_mode: Coordinates::named(settings.coordinates)?,
        rounding_method: settings.rounding.and_then(RoundingMethod::named).unwrap_or(RoundingMethod::Floor),
        cubic_alpha: settings.cubic_alpha,
        cubic_exclude: settings.excludes_outside.into(),
        ..ResizeAttrs::default()
    };
    Some(x.op(&ops::RESIZE2D, attrs))
}

impl<'a> Axis<'a> {
    fn is_unchanged(&self, c: &ImportedNode, x: Expr) -> bool {
        let same_size =
            c.importer().sizes(self.to).is_some_and(|to| !to[0].is_unknown() && to[0] == sizes_of(x)[self.number]);
        c.known_float(self.scale).map_or(same_size, |scale| scale == 1.0)
    }

    /// Where each element of the result lies in the data.
    fn coordinates(&self, settings: &Settings) -> Expr<'a> {
        let (at, to, last) = (self.to.counted().cast(F32), self.to.cast(F32), self.from - 1.0);
        let (half_pixel, is_single) = ((at + 0.5) / self.scale - 0.5, to.equal(1.0));
        match (settings.coordinates, self.crop) {
            (_, Some([start, end])) => {
                is_single.select((start + end) * 0.5 * last, start * last + at * (end - start) * last / (to - 1.0))
            }
            ("pytorch_half_pixel", _) => is_single.select(0.0, half_pixel),
            ("align_corners", _) => is_single.select(0.0, at * last / (to - 1.0)),
            ("asymmetric", _) => at / self.scale,
            ("tf_half_pixel_for_nn", _) => (at + 0.5) / self.scale,
            ("half_pixel_symmetric", _) => self.from * 0.5 * (1.0 - to / (self.scale * self.from)) + half_pixel,
            _ => half_pixel,
        }
    }

    /// `take` clips indices, which repeats the edge.
    fn resample(&self, c: &ImportedNode<'a>, x: Expr<'a>, settings: &Settings) -> Result<Expr<'a>> {
        let (at, ceil) = (self.coordinates(settings), |at: Expr<'a>| at.op(&ops::CEIL, ()));
        if settings.method == "nearest" {
            let nearest = match settings.rounding {
                Some("round_prefer_floor") => ceil(at - 0.5),
                Some("round_prefer_ceil") => (at + 0.5).floor(),
                Some("floor") => at.floor(),
                Some(_) => ceil(at),
                None => self.scale.less(1.0).select(ceil(at), at.floor()),
            };
            return Ok(x.take(nearest.cast(I64), self.number));
        }
        // Smoothing stretches the kernel by as much as the axis shrinks.
        let squeeze = if settings.smooths { self.scale.minimum(1.0) } else { at.scalar(1.0) };
        let reach = ceil(if settings.method == "cubic" { 2.0 } else { 1.0 } / squeeze);
        let offsets = c.importer().counted((reach * 2.0).cast(I64)).cast(F32) + 1.0 - reach;
        let (at, taps) = (at.expand_dims(1, 1), at.floor().expand_dims(1, 1) + offsets);
        let distance = (taps - at).abs() * squeeze;
        let mut weights = if settings.method == "cubic" {
            ops::cubic_weight(distance, settings.cubic_alpha)
        } else {
            (1.0 - distance).maximum(0.0)
        };
        if settings.excludes_outside {
            weights = taps.less(0.0).with(&ops::LOGICAL_OR, taps.greater_equal(self.from)).select(0.0, weights);
        }
        let weights = (weights / weights.sum(&[1], true)).cast(x.dtype());
        let weights = weights.expand_dims(2, x.rank().saturating_sub(self.number + 1));
        Ok((x.take(taps.cast(I64), self.number) * weights).sum(&[self.number + 1], false))
    }
}
