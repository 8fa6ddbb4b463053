//! What happens to each sum of a matmul or a convolution on its way to memory.

use std::ptr::null;

use crate::math;
use crate::simd::{MAX_LANES, Simd, Vector, prefetch};
use crate::subnormal::Shifts;

/// The steps after the sum, in the order of the fields. The default changes nothing.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub scale: f32,
    /// One value per column of a matmul, or per channel of a convolution.
    pub bias: Option<&'a [f32]>,
    pub residual: Residual<'a>,
    /// Laid out like the output, which becomes zero wherever this is not positive: the gradient of a ReLU.
    pub mask: Option<&'a [f32]>,
    pub activation: Activation,
}

#[derive(Clone, Copy, Default)]
pub enum Residual<'a> {
    #[default]
    None,
    /// Adds a tensor laid out like the output.
    Tensor(&'a [f32]),
    /// Adds what the output held before.
    Output,
}

/// NaN goes through each of these as NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activation {
    #[default]
    None,
    /// Raises to `min`, then lowers to `max`. Neither may be NaN.
    Clip {
        min: f32,
        max: f32,
    },
    Gelu,
    Sigmoid,
    /// `x * sigmoid(x)`.
    Silu,
    Tanh,
}

impl Activation {
    pub const RELU: Self = Self::Clip { min: 0.0, max: f32::INFINITY };
}

impl Default for Epilogue<'_> {
    fn default() -> Self {
        let (residual, activation) = Default::default();
        Self { scale: 1.0, bias: None, residual, mask: None, activation }
    }
}

impl Epilogue<'_> {
    /// Checks the operands against an output of `len` floats and `columns` columns.
    pub(crate) fn bind(&self, output: &mut [f32], len: usize, columns: usize) -> Finish {
        let checked = |operand: Option<&[f32]>, len: usize| operand.map_or(null(), |operand| operand[..len].as_ptr());
        let output = output[..len].as_mut_ptr();
        let addend = match self.residual {
            Residual::None => null(),
            Residual::Tensor(residual) => checked(Some(residual), len),
            Residual::Output => output,
        };
        let (clip, curve) = match self.activation {
            Activation::None => (None, None),
            Activation::Clip { min, max } => (Some([min, max]), None),
            curve => (None, Some(curve)),
        };
        let (bias, mask) = (checked(self.bias, columns), checked(self.mask, len));
        Finish {
            output,
            column_stride: 1,
            scale: Some(self.scale).filter(|&scale| scale != 1.0),
            bias,
            addend,
            mask,
            clip,
            curve,
            shifts: Shifts::default(),
        }
    }
}

impl Activation {
    /// Works on `len` floats from each of `starts` on.
    #[inline(always)]
    pub(crate) unsafe fn apply_curve<S: Simd>(self, simd: S, output: *mut f32, starts: &[usize], len: usize) {
        macro_rules! map {
            ($curve:path) => {
                for start in starts {
                    // SAFETY: the caller vouches for the runs.
                    let mut vectors =
                        unsafe { std::slice::from_raw_parts_mut(output.add(*start), len) }.chunks_exact_mut(S::LANES);
                    for lanes in &mut vectors {
                        $curve(simd, simd.load(lanes)).store(lanes);
                    }
                    if let lanes @ [_, ..] = vectors.into_remainder() {
                        $curve(simd, simd.load_partial(lanes)).store_partial(lanes);
                    }
                }
            };
        }
        match self {
            Self::None | Self::Clip { .. } => {}
            Self::Gelu => map!(math::gelu),
            Self::Sigmoid => map!(math::sigmoid),
            Self::Silu => map!(math::silu),
            Self::Tanh => map!(math::tanh),
        }
    }
}

/// An epilogue with its operands checked. A null pointer skips its step.
///
/// The element at `(row, column)` of the output, the addend and the mask is at `row + column * column_stride`.
#[derive(Clone, Copy)]
pub(crate) struct Finish {
    pub output: *mut f32,
    pub column_stride: usize,
    scale: Option<f32>,
    bias: *const f32,
    addend: *const f32,
    mask: *const f32,
    clip: Option<[f32; 2]>,
    /// An activation that does not fit in a kernel's registers, and is left to [`Self::complete`].
    curve: Option<Activation>,
    /// What a block should do to its operands first.
    pub shifts: Shifts,
}

// SAFETY: it only carries addresses; the unsafe methods that follow them ask for exclusive use of the outputs.
unsafe impl Sync for Finish {}

impl Finish {
    /// Stores the sums as they are.
    pub fn store(output: *mut f32) -> Self {
        let (bias, addend, mask, shifts) = (null(), null(), null(), Shifts::default());
        Self { output, column_stride: 1, scale: None, bias, addend, mask, clip: None, curve: None, shifts }
    }

    pub fn with_shifts(self, shifts: Shifts) -> Self {
        Self { shifts, ..self }
    }

    /// What finishes the sums of operands that have been shifted, and by how much they must be.
    pub fn take_shifts(self) -> (Self, [u8; 2]) {
        let scale = Some(self.scale.unwrap_or(1.0) * self.shifts.inverse());
        (Self { scale, shifts: Shifts::default(), ..self }, self.shifts.0)
    }

    /// The share of one pass, when the output gathers the sum over several.
    pub fn pass(mut self, first: bool, last: bool) -> Self {
        if !first {
            (self.bias, self.addend) = (null(), self.output);
        }
        if !last {
            (self.mask, self.clip, self.curve) = (null(), None, None);
        }
        self
    }

    pub fn needs_completion(&self) -> bool {
        self.curve.is_some()
    }

    /// Applies the curve to `columns` outputs from `column` on in each of `rows`.
    ///
    /// # Safety
    /// Those outputs must be written, and this thread's alone.
    #[inline(always)]
    pub unsafe fn complete<S: Simd>(&self, simd: S, rows: &[usize], column: usize, columns: usize) {
        let Some(curve) = self.curve else { return };
        let (runs, len) = if self.column_stride == 1 { (1, columns) } else { (columns, 1) };
        for column in column..column + runs {
            let output = self.output.wrapping_add(column * self.column_stride);
            simd.vectorize(
                #[inline(always)]
                // SAFETY: the caller vouches for the outputs.
                || unsafe { curve.apply_curve(simd, output, rows, len) },
            );
        }
    }

    /// Writes and completes as much of a tile as `rows` and `columns` say.
    ///
    /// # Safety
    /// Those elements must be inside the output, and this thread's alone.
    #[inline(always)]
    pub unsafe fn write_tile<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        sums: [[S::F32; V]; R],
        rows: &[usize],
        column: usize,
        columns: usize,
    ) {
        // SAFETY: the contract is the caller's own.
        unsafe {
            match rows.first_chunk().filter(|_| self.column_stride == 1) {
                Some(rows) if columns == V * S::LANES => self.write(simd, sums, rows, column, S::LANES),
                Some(rows) if V == 1 => self.write(simd, sums, rows, column, columns),
                _ => {
                    let mut spilled = [[[0.0; MAX_LANES]; V]; R];
                    let spilled = spilled.as_flattened_mut().as_flattened_mut();
                    for r in 0..R {
                        for v in 0..V {
                            sums[r][v].store(&mut spilled[(r * V + v) * S::LANES..]);
                        }
                    }
                    self.write_spilled(simd, spilled, V * S::LANES, rows, column, columns);
                }
            }
            self.complete(simd, rows, column, columns);
        }
    }

    /// Starts to fetch what `write` will read at the same place.
    #[inline(always)]
    pub fn prefetch<S: Simd, const R: usize, const V: usize>(&self, rows: &[usize; R], column: usize) {
        for operand in [self.addend, self.mask] {
            if !operand.is_null() {
                for row in rows {
                    for line in 0..(V * S::LANES).div_ceil(16) {
                        prefetch(operand.wrapping_add(row + column + 16 * line));
                    }
                }
            }
        }
    }

    /// Finishes `V` vectors from `column` on in each of `rows`; of each vector, the first `lanes` lanes.
    ///
    /// # Safety
    /// Those elements must be adjacent, inside the output, and this thread's alone.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "plain counted loops are sure to unroll")]
    pub unsafe fn write<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        mut sums: [[S::F32; V]; R],
        rows: &[usize; R],
        column: usize,
        lanes: usize,
    ) {
        // One branch per step, rather than per vector.
        macro_rules! update {
            (|$sum:ident, $row:pat_param, $column:pat_param| $value:expr) => {
                for r in 0..R {
                    for v in 0..V {
                        let ($sum, $row, $column) = (sums[r][v], rows[r], column + v * S::LANES);
                        sums[r][v] = $value;
                    }
                }
            };
        }
        let Self { output, scale, bias, addend, mask, clip, .. } = *self;
        // SAFETY: `bind` checked that every operand covers the output, and the caller vouches for the place.
        unsafe {
            if let Some(scale) = scale {
                update!(|sum, _, _| sum * simd.splat(scale));
            }
            if !bias.is_null() {
                update!(|sum, _, column| sum + simd.read_lanes(bias.add(column), lanes));
            }
            if !addend.is_null() {
                update!(|sum, row, column| sum + simd.read_lanes(addend.add(row + column), lanes));
            }
            if !mask.is_null() {
                update!(|sum, row, column| {
                    let is_open = simd.read_lanes(mask.add(row + column), lanes).gt(simd.zero());
                    S::F32::select(is_open, sum, simd.zero())
                });
            }
            if let Some([min, max]) = clip {
                update!(|sum, _, _| sum.at_least(simd.splat(min)).at_most(simd.splat(max)));
            }
            for r in 0..R {
                for v in 0..V {
                    sums[r][v].write_lanes(output.add(rows[r] + column + v * S::LANES), lanes);
                }
            }
        }
    }

    /// Finishes `columns` sums per row, `pitch` apart in `sums`: the way out for ragged and strided outputs.
    ///
    /// # Safety
    /// The elements must be inside the output, and this thread's alone.
    pub unsafe fn write_spilled<S: Simd>(
        &self,
        simd: S,
        sums: &[f32],
        pitch: usize,
        rows: &[usize],
        column: usize,
        columns: usize,
    ) {
        let step = if self.column_stride == 1 { S::LANES } else { 1 };
        simd.vectorize(
            #[inline(always)]
            || {
                for (row, sums) in rows.iter().zip(sums.chunks(pitch)) {
                    for (sums, column) in sums[..columns].chunks(step).zip((column..).step_by(step)) {
                        let row = row + column * (self.column_stride - 1);
                        // SAFETY: the caller vouches for the elements, and a vector takes only adjacent ones.
                        unsafe { self.write(simd, [[simd.load_partial(sums)]], &[row], column, sums.len()) };
                    }
                }
            },
        );
    }
}
