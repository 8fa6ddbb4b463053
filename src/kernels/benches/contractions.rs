//! Times matmuls and convolutions against the multiply-add peak, measured in the same run.
//!
//!     cargo bench -p irpass-kernels --bench contractions -- [THREADS] [FILTER...]

use std::hint::black_box;
use std::time::{Duration, Instant};

use irpass_kernels::conv::integer::{self, Bytes, IntConv, Parameter, Step};
use irpass_kernels::conv::{Conv, ConvAxis, ConvShape, ConvWeightGradient, WeightStrides, Weights};
use irpass_kernels::fused::Binary;
use irpass_kernels::gemm::quantised::{QuantisedGemm, QuantisedWeights};
use irpass_kernels::gemm::{Activation, Epilogue, Gemm, GemmShape, Rhs, gemm_f64};
use irpass_kernels::math::Levels;
use irpass_kernels::simd::{Simd, Vector};
use irpass_kernels::{Context, dispatch};

/// `m`, `n`, `k`, and how A and B are stored: as they are (n), transposed (t) or packed (p).
const MATMULS: &[(usize, usize, usize, &str)] = &[
    (1024, 1024, 1024, "np"),
    (1024, 1024, 1024, "nn"),
    (1024, 1024, 1024, "nt"),
    (1024, 1024, 1024, "tn"),
    (512, 1024, 1024, "np"),
    (128, 1536, 384, "np"),
    (128, 384, 1536, "np"),
    (64, 256, 784, "nt"),
    (256, 784, 64, "tn"),
    (512, 128, 128, "nt"),
    (512, 128, 512, "nn"),
    (512, 128, 512, "tn"),
    (128, 128, 512, "tn"),
    (128, 128, 32, "nt"),
    (128, 32, 128, "nn"),
    (12544, 96, 16, "np"),
    (3136, 24, 144, "np"),
    (3136, 256, 64, "np"),
    (49, 2048, 512, "np"),
    (1, 1000, 2048, "np"),
    (1, 256, 256, "np"),
    (1, 256, 256, "nt"),
    (256, 1, 256, "nn"),
    (8, 8, 8, "nn"),
];

/// Batch, image size, input channels, output channels, kernel, stride, groups. Those with a batch are also trained.
const CONVOLUTIONS: &[[usize; 7]] = &[
    [1, 224, 3, 64, 7, 2, 1],
    [1, 224, 3, 32, 3, 2, 1],
    [1, 56, 64, 64, 3, 1, 1],
    [1, 28, 128, 128, 3, 1, 1],
    [1, 14, 256, 256, 3, 1, 1],
    [1, 7, 512, 512, 3, 1, 1],
    [1, 56, 64, 256, 1, 1, 1],
    [1, 56, 128, 128, 3, 2, 1],
    [1, 14, 512, 512, 3, 2, 1],
    [1, 28, 512, 1024, 1, 2, 1],
    [1, 56, 128, 128, 3, 1, 32],
    [1, 112, 96, 96, 3, 2, 96],
    [1, 56, 144, 144, 3, 1, 144],
    [1, 28, 240, 240, 5, 1, 240],
    [1, 56, 144, 144, 5, 2, 144],
    [1, 56, 96, 96, 7, 1, 96],
    [1, 14, 576, 576, 3, 1, 576],
    [1, 14, 384, 384, 7, 1, 384],
    [32, 32, 3, 32, 3, 1, 1],
    [32, 16, 32, 32, 3, 1, 1],
    [32, 16, 32, 64, 3, 1, 1],
    [32, 8, 64, 64, 3, 1, 1],
    [32, 8, 64, 128, 3, 1, 1],
    [32, 4, 128, 128, 3, 1, 1],
    [8, 28, 64, 128, 3, 2, 1],
    [8, 28, 64, 256, 1, 1, 1],
    [8, 28, 96, 96, 3, 1, 96],
];

const PROBE_STEPS: usize = 40_000;

/// Floats that start on a cache line, as the executor's do. They are made on first use.
struct Buffer(usize, Vec<f32>);

impl Buffer {
    fn new(len: usize) -> Self {
        Self(len, Vec::new())
    }

    fn get(&mut self) -> &mut [f32] {
        if self.1.is_empty() {
            self.1.extend((0..self.0 + 16).map(|i| (i * 7919 % 1000) as f32 / 1000.0 - 0.5));
        }
        let skip = self.1.as_ptr().align_offset(64);
        &mut self.1[skip..]
    }
}

/// The least seconds that `work` takes, and that a probe of the peak does. They take turns, to meet the same clock speed.
fn time(cx: &Context, mut work: impl FnMut()) -> [f64; 2] {
    fn timed(calls: u32, work: &mut impl FnMut()) -> f64 {
        let start = Instant::now();
        (0..calls).for_each(|_| work());
        start.elapsed().as_secs_f64() / f64::from(calls)
    }
    let mut probe = || dispatch!(cx.isa(), |simd| multiply_add_chains(simd));
    let (calls, start) = ((2e-5 / timed(1, &mut work).min(timed(1, &mut work))).ceil() as u32, Instant::now());
    let rounds = (0..).take_while(|&round| round < 16 || start.elapsed() < Duration::from_millis(100));
    let times = rounds.map(|_| [timed(calls, &mut work), timed(1, &mut probe)]);
    times.fold([f64::INFINITY; 2], |least, times| [least[0].min(times[0]), least[1].min(times[1])])
}

/// Twelve independent chains of multiply-adds.
#[inline(always)]
fn multiply_add_chains<S: Simd>(simd: S) {
    let (factor, mut sums) = (simd.splat(black_box(0.5)), black_box([simd.zero(); 12]));
    for _ in 0..PROBE_STEPS {
        for sum in &mut sums {
            *sum = factor.mul_add(factor, *sum);
        }
    }
    black_box(sums.map(Vector::to_array));
}

struct Bench {
    cx: Context,
    filters: Vec<String>,
}

impl Bench {
    fn report(&self, name: String, multiply_adds: usize, work: impl FnMut()) {
        if self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter)) {
            let (cx, [seconds, probe]) = (&self.cx, time(&self.cx, work));
            let peak = (2 * 12 * PROBE_STEPS * cx.isa().lanes() * cx.threads()) as f64 / probe;
            let rate = 2.0 * multiply_adds as f64 / seconds;
            println!("{name:<52} {:>10.2} us {:>7.1} GFLOP/s {:>4.0}%", seconds * 1e6, rate / 1e9, 100.0 * rate / peak);
        }
    }

    fn matmul(&self, (m, n, k, form): (usize, usize, usize, &str)) {
        let (cx, rhs) = (&self.cx, if form.ends_with('p') { Rhs::Packed } else { Rhs::Strided });
        let gemm = Gemm::new(cx, &GemmShape::contiguous(m, n, k, form.starts_with('t'), form.ends_with('t')), rhs);
        let [mut a, mut b, mut c, mut scratch] = [m * k, gemm.packed_len(), m * n, gemm.scratch_len()].map(Buffer::new);
        let run = || gemm.run(cx, a.get(), b.get(), c.get(), &Epilogue::default(), scratch.get());
        self.report(format!("matmul {m}x{n}x{k} {form}"), m * n * k, run);
    }

    fn other_types(&self, size: usize) {
        let (cx, len) = (&self.cx, size * size);
        let (shape, a, mut c) = (GemmShape::contiguous(size, size, size, false, false), vec![0.5; len], vec![0.0; len]);
        self.report(format!("float64 {size}x{size}x{size}"), size * len, || gemm_f64(cx, &shape, &a, &a, &mut c));
        self.integers(&format!("{size}x{size}x{size}"), &ConvShape::dense(size, size, size), size * len);
    }

    /// From bytes to bytes, with a scale and a bias for each channel.
    fn integers(&self, name: &str, shape: &ConvShape, multiply_adds: usize) {
        let (cx, conv, data) = (&self.cx, IntConv::new(&self.cx, shape), vec![1; shape.input_len()]);
        // As in trained layers, one pair in two hundred is large.
        let weight = |at: usize| if (at / 2).is_multiple_of(199) { 100 } else { 1 };
        let (weights, mut output) =
            (Vec::from_iter((0..shape.out_channels * shape.weights.output).map(weight)), vec![0; shape.output_len()]);
        let [mut packed, mut scratch] = [conv.packed_bytes() / 4, conv.scratch_len()].map(Buffer::new);
        let (packed, scales) = (bytemuck::cast_slice_mut(packed.get()), vec![0.3f32; shape.out_channels]);
        conv.pack(cx, Bytes { bytes: &weights, is_signed: true }, &[0], packed);
        let (by, levels) = ([Parameter::Columns(0), Parameter::Single(1)], Levels { to_even: true, range: [0, 255] });
        let steps = [
            Step::Dequantize(by),
            Step::Float(Binary::Add, by[0]),
            Step::Quantize(levels, [Parameter::Single(0), by[1]]),
        ];
        let epilogue = integer::Epilogue {
            steps: &steps,
            operands: &[bytemuck::cast_slice(&scales), bytemuck::bytes_of(&0)],
            gives_bytes: true,
        };
        let name = format!("int8 {name} {}", conv.algorithm(packed));
        let run = || {
            conv.run(cx, (Bytes { bytes: &data, is_signed: false }, 3), packed, &epilogue, &mut output, scratch.get())
        };
        self.report(name, multiply_adds, run);
    }

    fn quantised_weights(&self, [m, n, k]: [usize; 3], bits: usize, rounds_data: bool) {
        let (strides, scale_strides, zero_point_strides) = ([1, k], [1, k / 32], [0, 0]);
        let weights =
            QuantisedWeights { n, k, bits, is_signed: false, block: 32, strides, scale_strides, zero_point_strides };
        let (cx, gemm) = (&self.cx, QuantisedGemm::new(&self.cx, m, &weights, rounds_data));
        let [mut a, mut b, mut c, mut scratch] = [m * k, gemm.packed_len(), m * n, gemm.scratch_len()].map(Buffer::new);
        let run = || gemm.run(cx, a.get(), b.get(), c.get(), &Epilogue::default(), scratch.get());
        self.report(
            format!("{bits}-bit weights {m}x{n}x{k}{}", if rounds_data { " rounded" } else { "" }),
            m * n * k,
            run,
        );
    }

    /// Rates count the operations of the direct algorithm, so Winograd's can pass the peak.
    fn convolution(&self, [batch, size, in_channels, out_channels, kernel, stride, groups]: [usize; 7]) {
        let (cx, output, inputs) = (&self.cx, size.div_ceil(stride), in_channels / groups);
        let side = ConvAxis { input: size, output, kernel, stride, dilation: 1, pad_before: kernel / 2 };
        let (axes, weights) = ([ConvAxis::UNIT, side, side], WeightStrides::oidhw(inputs, [1, kernel, kernel]));
        let shape = ConvShape { batch, groups, in_channels, out_channels, axes, weights };
        let name = format!("{batch}x{size}x{size} {in_channels}>{out_channels} k{kernel} s{stride} g{groups}");
        let (work, len) = (shape.output_len() * weights.output, shape.input_len().max(shape.output_len()));
        let [mut source, mut target, mut weights] = [len, len, out_channels * weights.output].map(Buffer::new);
        let mut bias = Buffer::new(in_channels.max(out_channels));
        let epilogue = Epilogue { bias: Some(bias.get()), activation: Activation::RELU, ..Epilogue::default() };

        let mut plans =
            vec![("conv", Conv::forward(cx, &shape, if batch > 1 { Weights::PerRun } else { Weights::Constant }))];
        plans.extend((batch > 1).then(|| ("dinput", Conv::backward_data(cx, &shape, Weights::PerRun))));
        for (kind, conv) in plans {
            let [mut packed, mut scratch] = [conv.packed_len(), conv.scratch_len()].map(Buffer::new);
            self.report(format!("{kind} {name} {}", conv.algorithm()), work, || {
                if batch > 1 {
                    conv.pack(cx, weights.get(), None, packed.get());
                }
                conv.run(cx, source.get(), packed.get(), target.get(), &epilogue, scratch.get());
            });
        }
        if batch == 1 {
            self.integers(&name, &shape, work);
        } else {
            let plan = ConvWeightGradient::new(cx, &shape);
            let mut scratch = Buffer::new(plan.scratch_len());
            let run = || plan.run(cx, source.get(), target.get(), weights.get(), scratch.get());
            self.report(format!("dweights {name}"), work, run);
        }
    }
}

fn main() {
    let mut filters: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let threads = filters.first().and_then(|first| first.parse().ok()).inspect(|_| drop(filters.remove(0)));
    let cx = Context::new(threads.unwrap_or(1));
    println!("{}, {} threads: least time, rate, and share of the peak", cx.isa().name(), cx.threads());
    let bench = Bench { cx, filters };
    MATMULS.iter().for_each(|&matmul| bench.matmul(matmul));
    bench.other_types(512);
    for rows in [1, 4, 64] {
        for (bits, rounds_data) in [(4, false), (4, true), (8, false), (8, true)] {
            bench.quantised_weights([rows, 1536, 576], bits, rounds_data);
        }
    }
    CONVOLUTIONS.iter().for_each(|&convolution| bench.convolution(convolution));
}
