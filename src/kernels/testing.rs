//! What the kernels' tests share.

use crate::Context;
use crate::simd::{Dots, Isa};

/// Every instruction set, or the one that `IRPASS_ISA` forces, on one thread and on three.
pub fn contexts() -> impl Iterator<Item = Context> {
    let is_forced = std::env::var_os("IRPASS_ISA").is_some();
    Isa::available()
        .filter(move |&isa| !is_forced || isa == Isa::detect())
        .flat_map(|isa| [1, 3].map(|threads| Context::new(threads).with_isa(isa)))
}

/// Likewise, with every way to multiply bytes.
pub fn byte_contexts() -> impl Iterator<Item = Context> {
    let isas = contexts().filter(|cx| cx.threads() == 1).map(|cx| cx.isa());
    isas.flat_map(|isa| Dots::available(isa).map(move |dots| (isa, dots)))
        .flat_map(|(isa, dots)| [1, 3].map(|threads| Context::new(threads).with_isa(isa).with_dots(dots)))
}

/// A seeded generator.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Floats between -2 and 2.
    pub fn floats(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.below(1 << 20) as f32 / (1 << 18) as f32 - 2.0).collect()
    }
}

/// Every index of a shape, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut position: usize| {
        let mut index = vec![0; shape.len()];
        for (at, size) in index.iter_mut().zip(shape).rev() {
            (*at, position) = (position % size, position / size);
        }
        index
    })
}

pub fn offset(view: &crate::View, index: &[usize]) -> usize {
    view.offset.wrapping_add_signed(index.iter().zip(&view.strides).map(|(&at, stride)| at as isize * stride).sum())
}

/// Panics unless each pair is equal, both NaN, or within `tolerance` times the larger of 1 and the expected value.
#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (at, (&a, &b)) in found.iter().zip(expected).enumerate() {
        let close =
            a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= tolerance * b.abs().max(1.0);
        assert!(close, "element {at} is {a}, not {b}");
    }
}
