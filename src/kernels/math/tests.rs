use crate::dispatch;
use crate::simd::{Isa, Simd, Vector};

/// Floats of every size and both signs, the special ones, and a dense sweep of the range where the fits matter.
fn samples() -> Vec<f32> {
    let special = [0.0, 0.5, 0.5f32.next_down(), 1.0, 88.72, 88.73, 103.9, f32::MAX, f32::INFINITY, f32::NAN, 1e-45];
    let sizes = (0..0x7f80_0000).step_by(20_011).map(f32::from_bits);
    let sweep = (0..100_000).map(|i| i as f32 * 1.1e-4);
    special.into_iter().chain(sizes).chain(sweep).flat_map(|x| [x, -x]).collect()
}

/// The distance from `exact` in units of the last place of `scale`.
fn ulps(found: f32, exact: f64, scale: f64) -> f64 {
    let rounded = exact as f32;
    if found.to_bits() == rounded.to_bits() || found.is_nan() && rounded.is_nan() {
        return 0.0;
    }
    let size = (scale as f32).abs();
    let distance = (f64::from(found) - exact).abs() / f64::from(size.next_up() - size);
    if distance.is_nan() { f64::INFINITY } else { distance }
}

macro_rules! accuracy {
    ($($function:ident: $exact:expr, $bound:expr, $scale:expr;)*) => {$(
        #[test]
        fn $function() {
            let (exact, scale): (fn(f64) -> f64, fn(f64, f64) -> f64) = ($exact, $scale);
            let inputs = samples();
            for isa in Isa::available() {
                let mut results = inputs.clone();
                for lanes in results.chunks_mut(isa.lanes()) {
                    dispatch!(isa, |simd| super::$function(simd, simd.load_partial(lanes)).store_partial(lanes));
                }
                let errors = inputs.iter().zip(&results).map(|(&x, &y)| {
                    let exact = exact(x.into());
                    (ulps(y, exact, scale(x.into(), exact)), x)
                });
                let (worst, x) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
                assert!(worst <= $bound, "{worst} ulps at {x:e} on {}", isa.name());
            }
        }
    )*};
}

accuracy! {
    exp: f64::exp, 3.0, |_, y| y;
    log: f64::ln, 2.0, |_, y| y;
    sigmoid: |x| 1.0 / (1.0 + (-x).exp()), 4.0, |_, y| y;
    tanh: f64::tanh, 7.0, |_, y| y;
    erf: libm::erf, 8.0, |_, y| y;
    gelu: |x| x * (0.5 + 0.5 * libm::erf(x / 2f64.sqrt())), 5.0, |x, _| x;
    gelu_slope: crate::fused::plain::exact_gelu_slope, 3.0, |_, _| 1.0;
    sin: f64::sin, 3.0, |_, y| y;
    cos: f64::cos, 3.0, |_, y| y;
    round: f64::round, 0.0, |_, y| y;
}
