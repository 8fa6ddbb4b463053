use super::testing::{RandomEpilogue, assert_threads_agree, poisoned};
use super::*;
use crate::testing::{Random, assert_close, contexts};

fn run(cx: &Context, shape: &GemmShape, rhs: Rhs, [a, b]: [&[f32]; 2], c: &mut [f32], epilogue: &Epilogue) {
    let gemm = Gemm::new(cx, shape, rhs);
    let mut packed = poisoned(gemm.packed_len());
    gemm.pack(cx, b, None, &mut packed);
    let b = if rhs == Rhs::Packed { &packed } else { b };
    gemm.run(cx, a, b, c, epilogue, &mut poisoned(gemm.scratch_len()));
}

/// Strides for `sizes` in a random order, with gaps, and the elements that they span.
fn random_layout(random: &mut Random, sizes: [usize; 4]) -> ([usize; 4], usize) {
    let order = random.pick(&[[3, 2, 1, 0], [3, 2, 1, 0], [2, 3, 1, 0], [3, 1, 2, 0], [2, 1, 3, 0], [1, 3, 0, 2]]);
    let (mut strides, mut stride) = ([0; 4], 1);
    for axis in order {
        strides[axis] = stride;
        stride = stride * sizes[axis].max(1) + random.pick(&[0, 0, 0, 3]);
    }
    let last = sizes.iter().zip(strides).map(|(size, stride)| size.checked_sub(1).map(|last| last * stride));
    (strides, last.sum::<Option<usize>>().map_or(0, |last| last + 1))
}

/// A shape, and the lengths of A, B and C.
fn random_shape(random: &mut Random, [m, n, k]: [usize; 3], batch: [usize; 2]) -> (GemmShape, [usize; 3]) {
    let layouts =
        [[m, k], [k, n], [m, n]].map(|[rows, columns]| random_layout(random, [batch[0], batch[1], rows, columns]));
    let [a, b, c] = layouts.map(|layout| layout.0);
    let batch = (0..2).map(|i| {
        let (a, b) = random.pick(&[(a[i], b[i]), (a[i], 0), (0, b[i])]);
        BatchAxis { len: batch[i], a, b, c: c[i] }
    });
    let batch = batch.collect();
    let [a, b, c] = [a, b, c].map(|[_, _, row, column]| Strides { row, column });
    (GemmShape { m, n, k, a, b, c, batch }, layouts.map(|layout| layout.1))
}

/// Calls `visit(sum, offset, column)` for each result.
fn for_each_sum(shape: &GemmShape, a: &[f32], b: &[f32], mut visit: impl FnMut(f64, usize, usize)) {
    let [outer, inner] = shape.batch[..] else { unreachable!() };
    for index in crate::testing::indices(&[outer.len, inner.len, shape.m, shape.n]) {
        let [p, q, i, j] = index[..] else { unreachable!() };
        let a = |l: usize| f64::from(a[p * outer.a + q * inner.a + i * shape.a.row + l * shape.a.column]);
        let b = |l: usize| f64::from(b[p * outer.b + q * inner.b + l * shape.b.row + j * shape.b.column]);
        let offset = p * outer.c + q * inner.c + i * shape.c.row + j * shape.c.column;
        visit((0..shape.k).map(|l| a(l) * b(l)).sum(), offset, j);
    }
}

fn check(random: &mut Random, sizes: [usize; 3], batch: [usize; 2]) {
    let (shape, [a_len, b_len, c_len]) = random_shape(random, sizes, batch);
    let (a, b) = (random.floats(a_len), random.floats(b_len));
    let (steps, rhs) = (RandomEpilogue::new(random, c_len, shape.n), random.pick(&[Rhs::Strided, Rhs::Packed]));
    let (mut expected, mut expected_f64) = (steps.before.clone(), vec![0.0; c_len]);
    for_each_sum(&shape, &a, &b, |sum, offset, column| {
        (expected[offset], expected_f64[offset]) = (steps.apply(sum, offset, column), sum);
    });
    let [a_f64, b_f64] = [&a, &b].map(|values| values.iter().map(|&value| f64::from(value)).collect::<Vec<_>>());
    println!("{shape:?} {rhs:?}");
    let results = contexts().map(|cx| {
        let mut c_f64 = vec![0.0; c_len];
        gemm_f64(&cx, &shape, &a_f64, &b_f64, &mut c_f64);
        assert!(c_f64.iter().zip(&expected_f64).all(|(found, expected)| (found - expected).abs() < 1e-10));
        let mut c = steps.before.clone();
        run(&cx, &shape, rhs, [&a, &b], &mut c, &steps.epilogue());
        assert_close(&c, &expected, 1e-5 + 3e-7 * shape.k as f32);
        c
    });
    assert_threads_agree(&results.collect::<Vec<_>>());
}

#[test]
fn small_matmuls_of_any_layout_match_plain_loops() {
    let mut random = Random(1);
    for _ in 0..1500 {
        let sizes = [random.below(15), random.pick(&[0, 1, 3, 8, 16, 17, 24, 32, 48, 64, 70, 130]), random.below(20)];
        let batch = [random.pick(&[1, 1, 1, 2, 0]), random.pick(&[1, 1, 3])];
        check(&mut random, sizes, batch);
    }
}

#[test]
fn matmuls_of_several_tasks_and_passes_match_plain_loops() {
    let mut random = Random(2);
    for sizes in [
        [310, 72, 40],
        [50, 136, 1100],
        [1, 1100, 600],
        [2, 300, 1500],
        [700, 1, 530],
        [97, 160, 96],
        [40, 768, 200],
        [500, 40, 300],
    ] {
        for _ in 0..8 {
            check(&mut random, sizes, [1, 1]);
        }
    }
}

/// Weights that `storage` holds exactly, and nothing narrower.
fn weights_for(random: &mut Random, storage: Storage, len: usize) -> Vec<f32> {
    let round = |x: f32| match storage {
        Storage::F32 => x,
        Storage::Bf16 => half::bf16::from_f32(x).to_f32(),
        Storage::F16 => half::f16::from_f32(x).to_f32(),
    };
    random.floats(len).into_iter().map(round).collect()
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn weights_in_16_bits_give_the_same_bits_in_half_the_room() {
    let mut random = Random(4);
    for storage in [Storage::F32, Storage::Bf16, Storage::F16] {
        for [m, n, k] in [[1, 1100, 70], [2, 130, 1030], [3, 257, 257], [4, 64, 1100], [5, 200, 530], [31, 300, 220]] {
            let matrices = random.pick(&[1, 2]);
            let mut shape = GemmShape::contiguous(m, n, k, random.below(2) == 0, random.below(2) == 0);
            shape.batch.push(BatchAxis { len: matrices, a: m * k, b: n * k, c: m * n });
            let (a, b) = (random.floats(matrices * m * k), weights_for(&mut random, storage, matrices * n * k));
            let steps = RandomEpilogue::new(&mut random, matrices * m * n, n);
            for cx in contexts() {
                let result = |gemm: &Gemm| {
                    let (mut packed, mut c) = (poisoned(gemm.packed_len_for(&b, None)), steps.before.clone());
                    gemm.pack(&cx, &b, None, &mut packed);
                    gemm.run(&cx, &a, &packed, &mut c, &steps.epilogue(), &mut poisoned(gemm.scratch_len()));
                    (gemm.open(&packed).0, packed.len(), c)
                };
                let (chosen, len, found) = result(&Gemm::new(&cx, &shape, Rhs::Packed));
                let (_, wide_len, expected) =
                    result(&Gemm { may_narrow: false, ..Gemm::new(&cx, &shape, Rhs::Packed) });
                assert_eq!((chosen, len), (storage, storage.floats(wide_len) + ALIGNMENT));
                assert!(bits(&found) == bits(&expected), "{shape:?} in {storage:?} on {}", cx.isa().name());
            }
        }
    }
}

#[test]
fn packed_weights_read_back_bit_for_bit() {
    let (mut random, [n, k]) = (Random(5), [301, 220]);
    // The last weight alone decides.
    for (most, last, storage) in [
        (Storage::Bf16, f32::from_bits(0x7f81_0000), Storage::Bf16),
        (Storage::Bf16, -0.0, Storage::Bf16),
        (Storage::Bf16, 1.0 + 1.0 / 1024.0, Storage::F16),
        (Storage::Bf16, 0.1, Storage::F32),
        (Storage::F16, 0.5f32.powi(24), Storage::F16),
        (Storage::F16, 65536.0, Storage::F32),
    ] {
        for (cx, is_transposed) in contexts().zip([true, false].into_iter().cycle()) {
            let (shape, mut b) =
                (GemmShape::contiguous(1, n, k, false, is_transposed), weights_for(&mut random, most, n * k));
            b[n * k - 1] = last;
            let gemm = Gemm::new(&cx, &shape, Rhs::Packed);
            let (mut packed, mut back, mut block) =
                (poisoned(gemm.packed_len_for(&b, None)), poisoned(n * k), [0.0; 3 * 40]);
            gemm.pack(&cx, &b, None, &mut packed);
            assert_eq!(gemm.open(&packed).0, storage);
            gemm.unpack(&packed, &mut back);
            assert!(bits(&back) == bits(&b));
            gemm.read_packed(&packed, 7..10, n - 40..n, &mut block);
            for (at, &found) in block.iter().enumerate() {
                assert_eq!(found, b[(7 + at / 40) * shape.b.row + (n - 40 + at % 40) * shape.b.column]);
            }
        }
    }
}

#[test]
fn subnormal_operands_are_shifted_and_lose_nothing() {
    let mut random = Random(6);
    // The sizes of the elements of A and of B, in turns by row and by column, and whether each is shifted.
    for (sizes, is_shifted) in [
        ([[1.0, 1e-41], [1.0, 100.0]], [true, false]),
        ([[1e-3, 1.0], [1e-39, 1e-42]], [false, true]),
        ([[1.0, 1e-40], [1e-40, 1.0]], [true, true]),
        ([[1e-40, 1e-40], [1e30, 1.0]], [true, false]),
        ([[1e36, 1e-40], [1.0, 1e-3]], [false, false]),
    ] {
        for [m, n, k] in [[50, 150, 600], [50, 150, 600], [2, 1100, 1000]] {
            let (shape, [a_len, b_len, c_len]) = random_shape(&mut random, [m, n, k], [1, 1]);
            let (mut a, mut b) = (random.floats(a_len), random.floats(b_len));
            for step in 0..k {
                (0..m).for_each(|i| a[i * shape.a.row + step * shape.a.column] *= sizes[0][i % 2]);
                (0..n).for_each(|j| b[step * shape.b.row + j * shape.b.column] *= sizes[1][j % 2]);
            }
            let rhs = if m == 2 { Rhs::Packed } else { random.pick(&[Rhs::Strided, Rhs::Packed]) };
            let results = Vec::from_iter(contexts().map(|cx| {
                let found = Gemm::new(&cx, &shape, Rhs::Strided).shifts(&cx, [&a, &b], Storage::F32, 0.5);
                assert!(m == 2 || found.0.map(|shift| shift > 0) == is_shifted, "{found:?} for {sizes:?}");
                let mut c = vec![0.0; c_len];
                run(&cx, &shape, rhs, [&a, &b], &mut c, &Epilogue { scale: 0.5, ..Epilogue::default() });
                c
            }));
            assert_threads_agree(&results);
            let mut row = 0;
            for_each_sum(&shape, &a, &b, |sum, offset, column| {
                let size = f64::from(sizes[0][row % 2]) * f64::from(sizes[1][column % 2]);
                let allowed = 3e-4 * size + if is_shifted == [false; 2] { 1e-42 } else { 5e-45 };
                assert!(
                    results.iter().all(|c| (f64::from(c[offset]) - 0.5 * sum).abs() <= allowed),
                    "{sizes:?} {shape:?}"
                );
                row += usize::from(column == n - 1);
            });
        }
    }
}

#[test]
fn a_matmul_of_one_long_task_can_be_stopped() {
    let cx = Context::new(1);
    let (strides, c) = (Strides { row: 0, column: 0 }, Strides::row_major(64));
    let shape = GemmShape { m: 64, n: 64, k: 1 << 50, a: strides, b: strides, c, batch: Vec::new() };
    let (gemm, polls) = (Gemm::new(&cx, &shape, Rhs::Strided), std::cell::Cell::new(0));
    let should_stop = || polls.replace(polls.get() + 1) % 3 == 2;
    let mut scratch = poisoned(gemm.scratch_len());
    let floats = || gemm.run(&cx, &[1.0], &[1.0], &mut [0.0; 64 * 64], &Epilogue::default(), &mut scratch);
    assert!(crate::interruptible(&should_stop, floats).is_none());
    assert!(crate::interruptible(&should_stop, || gemm_i32(&cx, &shape, &[1], &[1], &mut [0; 64 * 64])).is_none());
}

#[test]
fn the_exchanged_matmul_gives_the_same_results() {
    let (mut random, cx) = (Random(3), Context::new(1));
    let (shape, [a_len, b_len, c_len]) = random_shape(&mut random, [9, 20, 7], [2, 3]);
    let (a, b, mut c, mut exchanged) = (random.floats(a_len), random.floats(b_len), vec![0.0; c_len], vec![0.0; c_len]);
    run(&cx, &shape, Rhs::Strided, [&a, &b], &mut c, &Epilogue::default());
    run(&cx, &shape.transposed(), Rhs::Strided, [&b, &a], &mut exchanged, &Epilogue::default());
    assert_eq!(c, exchanged);
}

#[test]
fn nan_goes_through_a_clip() {
    for cx in contexts() {
        let mut c = [0.0; 2 * 67];
        let epilogue = Epilogue { activation: Activation::Clip { min: 0.0, max: 6.0 }, ..Epilogue::default() };
        let shape = GemmShape::contiguous(2, 67, 1, false, false);
        run(&cx, &shape, Rhs::Strided, [&[f32::NAN, 7.0], &[1.0; 67]], &mut c, &epilogue);
        assert!(c[..67].iter().all(|value| value.is_nan()) && c[67..] == [6.0; 67]);
    }
}

#[test]
#[should_panic(expected = "out of range")]
fn a_short_operand_is_refused() {
    let shape = GemmShape::contiguous(2, 2, 2, false, false);
    run(&Context::new(1), &shape, Rhs::Strided, [&[0.0; 3], &[0.0; 4]], &mut [0.0; 4], &Epilogue::default());
}

#[test]
#[should_panic(expected = "share an element")]
fn overlapping_results_are_refused() {
    let shape = GemmShape { c: Strides::row_major(3), ..GemmShape::contiguous(2, 4, 2, false, false) };
    Gemm::new(&Context::new(1), &shape, Rhs::Strided);
}
