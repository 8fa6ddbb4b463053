use super::*;
use crate::gemm::testing::{RandomEpilogue, assert_threads_agree, poisoned};
use crate::testing::{Random, assert_close, byte_contexts};

fn rounded(row: &[f32], block: usize) -> Vec<f32> {
    let each = |block: &[f32]| {
        let largest = block.iter().fold(0.0, |largest: f32, x| largest.max(x.abs()));
        Vec::from_iter(block.iter().map(|x| (x * (127.0 / largest)).round_ties_even() * (largest / 127.0)))
    };
    row.chunks(block).flat_map(each).collect()
}

#[test]
fn quantised_weights_multiply_as_their_floats_do_and_can_be_unpacked() {
    let mut random = Random(9);
    for _ in 0..120 {
        let (m, n) = (random.pick(&[1, 1, 2, 4, 5, 9]), random.pick(&[1, 7, 16, 70, 150]));
        let (m, k) =
            if n < 16 { (random.pick(&[m, 125]), random.pick(&[3, 48, 530])) } else { (m, 1 + random.below(140)) };
        let (bits, rounds_data, is_signed) = (random.pick(&[4, 8]), random.below(2) == 0, random.below(2) == 0);
        let block = random.pick(if rounds_data { &[16, 32, 48, 128] } else { &[8, 24, 32, 536] });
        let blocks = k.div_ceil(block);
        let [strides, scale_strides] = [k, blocks].map(|rows| random.pick(&[[1, rows], [n, 1]]));
        let zero_point_strides = random.pick(&[[0, 0], [0, 1], scale_strides]);
        let weights = QuantisedWeights { n, k, bits, is_signed, block, strides, scale_strides, zero_point_strides };

        let least = if is_signed { -(1 << (bits - 1)) } else { 0 };
        let extreme = random.below(4) == 0;
        let mut level = |is_last| least + if is_last { (1 << bits) - 1 } else { random.below(1 << bits) as i32 };
        let levels = Vec::from_iter((0..n * k).map(|_| level(extreme)));
        let zero_points = Vec::from_iter((0..n * blocks).map(|_| level(false) as f32));
        let byte = |levels: &[i32]| levels.iter().rev().fold(0, |byte, level| byte << bits | level & ((1 << bits) - 1));
        let values = Vec::from_iter(levels.chunks(8 / bits).map(|levels| byte(levels) as u8));
        let scales = Vec::from_iter(random.floats(n * blocks).iter().map(|scale| scale / (8 << bits) as f32));
        let a = if extreme { vec![-1.5; m * k] } else { random.floats(m * k) };

        let epilogue = RandomEpilogue::new(&mut random, m * n, n);
        let seen = if rounds_data { a.chunks(k).flat_map(|row| rounded(row, block)).collect() } else { a.clone() };
        let expected = Vec::from_iter((0..m * n).map(|at| {
            let term = |term: usize| {
                let of = |strides: [usize; 2], row: usize| row * strides[0] + at % n * strides[1];
                let centred = levels[of(strides, term)] as f32 - zero_points[of(zero_point_strides, term / block)];
                f64::from(seen[at / n * k + term]) * f64::from(centred * scales[of(scale_strides, term / block)])
            };
            epilogue.apply((0..k).map(term).sum(), at, at % n)
        }));
        let results = Vec::from_iter(byte_contexts().map(|cx| {
            let gemm = QuantisedGemm::new(&cx, m, &weights, rounds_data);
            let (mut packed, mut c) = (poisoned(gemm.packed_len()), epilogue.before.clone());
            gemm.pack(&cx, Sources { values: &values, scales: &scales, zero_points: &zero_points }, &mut packed);
            gemm.run(&cx, &a, &packed, &mut c, &epilogue.epilogue(), &mut poisoned(gemm.scratch_len()));
            println!("{gemm:?}");
            assert_close(&c, &expected, 1e-4);
            let mut again = (vec![0; values.len()], poisoned(scales.len()));
            gemm.unpack_values(&packed, &mut again.0);
            gemm.unpack_scales(&packed, &mut again.1);
            assert!(again.0 == values && again.1 == scales);
            c
        }));
        assert_threads_agree(&results);
    }
}
