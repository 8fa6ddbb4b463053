//! Dot products of bytes, by the best instructions that the processor has for them. All give the same, exact sums.

#[cfg(target_arch = "aarch64")]
use super::neon::NeonDot;
use super::{Isa, Simd, Vector};
#[cfg(target_arch = "x86_64")]
use super::{amx::Amx, avx2::AvxVnni, avx512::Avx512Vnni};

/// The rows and the columns of the sums that [`Dots::multiply_tiles`] takes at once.
pub(crate) const TILE_SIDE: usize = 32;

/// The terms of each sum that it takes at once.
pub(crate) const TILE_BYTES: usize = 64;

/// A way to multiply bytes that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dots {
    /// Widened to 16 bits.
    Pairs(Isa),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(AvxVnni),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512Vnni),
    #[cfg(target_arch = "x86_64")]
    Amx(Avx512Vnni, Amx),
    #[cfg(target_arch = "aarch64")]
    NeonDot(NeonDot),
    /// VNNI or AMX in plain Rust.
    #[cfg(test)]
    Emulated { has_tiles: bool },
}

impl Dots {
    /// All that go with `isa` here, slowest first.
    pub fn available(isa: Isa) -> impl Iterator<Item = Self> {
        let better = match isa {
            #[cfg(test)]
            Isa::Portable(_) => [false, true].map(|has_tiles| Some(Self::Emulated { has_tiles })),
            #[cfg(not(test))]
            Isa::Portable(_) => [None, None],
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => [AvxVnni::detect(simd).map(Self::AvxVnni), None],
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => {
                let vnni = Avx512Vnni::detect(simd);
                [vnni.map(Self::Avx512Vnni), vnni.and_then(|vnni| Some(Self::Amx(vnni, Amx::detect()?)))]
            }
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => [NeonDot::detect(simd).map(Self::NeonDot), None],
        };
        std::iter::once(Self::Pairs(isa)).chain(better.into_iter().flatten())
    }

    pub fn best(isa: Isa) -> Self {
        Self::available(isa).last().unwrap_or(Self::Pairs(isa))
    }

    /// The terms that a lane takes in one step.
    pub(crate) fn depth(self) -> usize {
        if matches!(self, Self::Pairs(_)) { 2 } else { 4 }
    }

    pub(crate) fn has_tiles(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Amx(..) => true,
            #[cfg(test)]
            Self::Emulated { has_tiles } => has_tiles,
            _ => false,
        }
    }

    /// Multiplies rows of `depth` unsigned bytes by panels of signed ones, in each of which every column has four
    /// terms in turn. All sizes are whole tiles, and there are as many rows of `sums`, `pitch` apart, as in `a`.
    pub(crate) fn multiply_tiles(self, a: &[u8], b: &[u8], depth: usize, sums: &mut [i32], pitch: usize) {
        let len = TILE_SIDE * depth;
        assert!(depth > 0 && depth.is_multiple_of(TILE_BYTES) && b.len() / depth <= pitch);
        assert!(a.len().is_multiple_of(len) && b.len().is_multiple_of(len) && a.len() / depth * pitch <= sums.len());
        match self {
            // SAFETY: the sizes were just checked.
            #[cfg(target_arch = "x86_64")]
            Self::Amx(_, amx) => unsafe { amx.multiply(a, b, depth, sums, pitch) },
            #[cfg(test)]
            Self::Emulated { .. } => multiply_plainly(a, b, depth, sums, pitch),
            _ => unreachable!("{self:?} has no tiles"),
        }
    }
}

/// What [`Dots::multiply_tiles`] means.
#[cfg(any(test, target_arch = "x86_64"))]
pub(super) fn multiply_plainly(a: &[u8], b: &[u8], depth: usize, sums: &mut [i32], pitch: usize) {
    for (row, sums) in a.chunks(depth).zip(sums.chunks_mut(pitch)) {
        for (column, sum) in sums[..b.len() / depth].iter_mut().enumerate() {
            let weights = &b[column / TILE_SIDE * TILE_SIDE * depth + column % TILE_SIDE * 4..];
            let term = |k: usize| i32::from(row[k]) * i32::from(weights[k / 4 * 4 * TILE_SIDE + k % 4] as i8);
            *sum = (0..depth).map(term).fold(0, i32::wrapping_add);
        }
    }
}

/// `with_dot!(dots, |dot| body)` evaluates `body` with the [`Dot`] of `dots`, without entering its instruction set.
macro_rules! with_dot {
    ($dots:expr, |$dot:ident| $body:expr) => {
        match $dots {
            $crate::simd::Dots::Pairs(isa) => $crate::with_simd!(isa, |simd| {
                let $dot = $crate::simd::Pairs(simd);
                $body
            }),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Dots::AvxVnni($dot) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Dots::Avx512Vnni($dot) | $crate::simd::Dots::Amx($dot, _) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Dots::NeonDot($dot) => $body,
            #[cfg(test)]
            $crate::simd::Dots::Emulated { .. } => {
                let $dot = $crate::simd::Portable;
                $body
            }
        }
    };
}

pub(crate) use with_dot;

/// An unsigned byte of data in the form that a [`Dot`] takes. That adds the same to every value.
pub(crate) trait Term: bytemuck::Pod + Into<i32> {
    fn of(byte: u8) -> Self;
}

impl Term for u8 {
    #[inline(always)]
    fn of(byte: u8) -> Self {
        byte
    }
}

impl Term for i8 {
    #[inline(always)]
    fn of(byte: u8) -> Self {
        (byte ^ 0x80) as i8
    }
}

impl Term for i16 {
    #[inline(always)]
    fn of(byte: u8) -> Self {
        byte.into()
    }
}

type Lanes<D> = <<D as Dot>::Simd as Simd>::F32;

/// Proof that the processor has some dot products. Each lane holds [`Self::DEPTH`] terms, or one `i32` sum, which wraps.
pub(crate) trait Dot: Copy + Sync {
    type Simd: Simd;
    type Term: Term;
    const DEPTH: usize = 4 / size_of::<Self::Term>();

    fn simd(self) -> Self::Simd;

    /// As [`Simd::vectorize`].
    fn run<R>(self, body: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `from` must be readable for `DEPTH` bytes in each lane.
    unsafe fn read_weights(self, from: *const i8) -> Lanes<Self>;

    fn dot(self, terms: Lanes<Self>, weights: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self>;

    /// Adds the products of four bytes below 16 and four `i8` to `partial`, which begins as zero and has room for
    /// eight such steps.
    fn dot_nibbles(self, nibbles: Lanes<Self>, factors: Lanes<Self>, partial: Lanes<Self>) -> Lanes<Self>;

    /// The `i32` sums in what `dot_nibbles` gave.
    fn total(self, partial: Lanes<Self>) -> Lanes<Self>;
}

#[derive(Clone, Copy)]
pub(crate) struct Pairs<S>(pub S);

impl<S: Simd> Dot for Pairs<S> {
    type Simd = S;
    type Term = i16;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.vectorize(body)
    }

    #[inline(always)]
    unsafe fn read_weights(self, from: *const i8) -> S::F32 {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.0.read_i8_pairs(from) }
    }

    #[inline(always)]
    fn dot(self, terms: S::F32, weights: S::F32, sums: S::F32) -> S::F32 {
        terms.int_dot_pairs(weights, sums)
    }

    #[inline(always)]
    fn dot_nibbles(self, nibbles: S::F32, factors: S::F32, partial: S::F32) -> S::F32 {
        nibbles.pairs_dot_bytes(factors).pairs_add(partial)
    }

    #[inline(always)]
    fn total(self, partial: S::F32) -> S::F32 {
        partial.int_dot_pairs(self.0.splat_bits(0x0001_0001), self.0.zero())
    }
}

type QuadLanes<Q> = <<Q as Quads>::Simd as Simd>::F32;

/// An instruction that adds four products of bytes to each lane.
pub(crate) trait Quads: Copy + Sync {
    type Simd: Simd;
    type Term: Term;

    fn base(self) -> Self::Simd;

    fn enter<R>(self, body: impl FnOnce() -> R) -> R;

    /// The factors are `i8`.
    fn dot_quads(self, terms: QuadLanes<Self>, factors: QuadLanes<Self>, sums: QuadLanes<Self>) -> QuadLanes<Self>;
}

/// Exact only for weights of which no pair adds up to more than 128 in size.
#[derive(Clone, Copy)]
pub(crate) struct Saturating<S>(pub S);

impl<S: Simd> Quads for Saturating<S> {
    type Simd = S;
    type Term = u8;

    #[inline(always)]
    fn base(self) -> S {
        self.0
    }

    #[inline(always)]
    fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        self.0.vectorize(body)
    }

    #[inline(always)]
    fn dot_quads(self, terms: S::F32, factors: S::F32, sums: S::F32) -> S::F32 {
        Pairs(self.0).total(terms.pairs_dot_bytes(factors)).int_add(sums)
    }
}

impl<Q: Quads> Dot for Q {
    type Simd = Q::Simd;
    type Term = Q::Term;

    #[inline(always)]
    fn simd(self) -> Q::Simd {
        self.base()
    }

    #[inline(always)]
    fn run<R>(self, body: impl FnOnce() -> R) -> R {
        self.enter(body)
    }

    #[inline(always)]
    unsafe fn read_weights(self, from: *const i8) -> Lanes<Self> {
        // SAFETY: the caller vouches for the memory, and packed weights are aligned.
        unsafe { self.base().read(from.cast()) }
    }

    #[inline(always)]
    fn dot(self, terms: Lanes<Self>, weights: Lanes<Self>, sums: Lanes<Self>) -> Lanes<Self> {
        self.dot_quads(terms, weights, sums)
    }

    #[inline(always)]
    fn dot_nibbles(self, nibbles: Lanes<Self>, factors: Lanes<Self>, partial: Lanes<Self>) -> Lanes<Self> {
        self.dot_quads(nibbles, factors, partial)
    }

    #[inline(always)]
    fn total(self, partial: Lanes<Self>) -> Lanes<Self> {
        partial
    }
}
