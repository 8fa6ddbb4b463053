use super::*;
use crate::gemm::testing::{assert_threads_agree, poisoned};
use crate::testing::{Random, assert_close, contexts, indices, offset};

const PLAIN: Scoring = Scoring { scale: 0.3, fill: None, guard: Guard::None };

/// Two sequences of two heads of keys, each for `group` heads of queries. Heads lie side by side within each row, as a
/// projection leaves them.
fn shape([group, queries, keys, depth, value_depth]: [usize; 5], is_masked: bool) -> AttentionShape {
    let heads = |rows: usize, group: usize, depth: usize| {
        View::dense(&[2, rows, 2, group, depth]).permute(&[0, 2, 3, 1, 4]).broadcast(&[2, 2, group, rows, depth], 5)
    };
    let mask_shape = [2, 1, 1, queries, keys];
    AttentionShape {
        batch: vec![2, 2, group],
        queries,
        keys,
        depth,
        value_depth,
        q: heads(queries, group, depth),
        k: heads(keys, 1, depth),
        v: heads(keys, 1, value_depth),
        mask: is_masked.then(|| View::dense(&mask_shape).broadcast(&mask_shape, 5)),
        output: heads(queries, group, value_depth),
    }
}

fn operands(random: &mut Random, shape: &AttentionShape) -> [Vec<f32>; 4] {
    let &AttentionShape { queries, keys, depth, value_depth, .. } = shape;
    let lens = [volume(&shape.batch) * queries * depth, 4 * keys * depth, 4 * keys * value_depth, 2 * queries * keys];
    let mut operands = lens.map(|len| random.floats(len));
    operands[3].iter_mut().filter(|x| **x > 1.0).for_each(|x| *x = f32::NEG_INFINITY);
    operands
}

fn wide(operands: &[Vec<f32>; 4]) -> [Vec<f64>; 4] {
    operands.each_ref().map(|operand| operand.iter().map(|&x| x.into()).collect())
}

fn by_plain_loops(shape: &AttentionShape, scoring: Scoring, [q, k, v, mask]: &[Vec<f64>; 4]) -> Vec<f64> {
    let mut expected = vec![0.0; volume(&shape.batch) * shape.queries * shape.value_depth];
    for at in indices(&[&shape.batch[..], &[shape.queries]].concat()) {
        let place = |view: &View, row: usize, column: usize| offset(view, &[at[0], at[1], at[2], row, column]);
        let scores = Vec::from_iter((0..shape.keys).map(|key| {
            let (query, row) = (&q[place(&shape.q, at[3], 0)..][..shape.depth], &k[place(&shape.k, key, 0)..]);
            let score = query.iter().zip(row).map(|(&q, &k)| q * k * f64::from(scoring.scale)).sum::<f64>();
            match (shape.mask.as_ref().map(|view| mask[place(view, at[3], key)]), scoring.fill) {
                (Some(mask), None) => score + mask,
                (Some(0.0), Some(fill)) => fill.into(),
                _ => score,
            }
        }));
        let top = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights = Vec::from_iter(scores.iter().map(|score| (score - top).exp()));
        let total: f64 = weights.iter().sum();
        let is_guarded = match scoring.guard {
            Guard::None => false,
            Guard::Masked => scores.iter().all(|&score| score == f64::NEG_INFINITY),
            Guard::Nan => total.is_nan(),
        };
        for column in (0..shape.value_depth).filter(|_| !is_guarded) {
            let (first, pitch) = (place(&shape.v, 0, column), matrix_strides(&shape.v).row);
            let mixed: f64 = (0..shape.keys).map(|key| weights[key] * v[first + key * pitch]).sum();
            expected[place(&shape.output, at[3], column)] = mixed / total;
        }
    }
    expected
}

fn check(shape: &AttentionShape, scoring: Scoring, operands @ [q, k, v, mask]: &[Vec<f32>; 4]) {
    let expected = Vec::from_iter(by_plain_loops(shape, scoring, &wide(operands)).into_iter().map(|x| x as f32));
    let results = contexts().map(|cx| {
        let (attention, mut found) = (Attention::new(&cx, shape.clone(), scoring), poisoned(expected.len()));
        attention.run(&cx, [q, k, v, mask], &mut found, &mut poisoned(attention.scratch_len(cx.threads())));
        assert_close(&found, &expected, 2e-5);
        found
    });
    assert_threads_agree(&results.collect::<Vec<_>>());
}

#[test]
fn attention_agrees_with_plain_loops() {
    let mut random = Random(1);
    for (sizes, is_masked, has_few_queries) in [
        ([1, 1, 1, 1, 1], false, false),
        ([1, 7, 19, 5, 9], true, false),
        ([1, 101, 700, 8, 16], true, false),
        ([2, 64, 64, 32, 32], false, false),
        ([1, 77, 45, 26, 26], false, false),
        ([1, 1, 1, 4, 4], false, true),
        ([3, 1, 1100, 64, 64], true, true),
        ([2, 3, 37, 27, 237], true, true),
        ([16, 1, 65, 80, 96], false, true),
    ] {
        let shape = shape(sizes, is_masked);
        let method = Attention::new(&Context::new(1), shape.clone(), PLAIN).0;
        assert_eq!(matches!(method, Method::FewQueries(_)), has_few_queries);
        check(&shape, PLAIN, &operands(&mut random, &shape));
    }
}

#[test]
fn guards_and_fills_decide_the_rows_that_are_all_masked_or_nan() {
    let mut random = Random(2);
    for queries in [2, 20] {
        let shape = shape([2, queries, 600, 16, 16], true);
        for (fill, masked) in [(None, f32::NEG_INFINITY), (Some(f32::NEG_INFINITY), 0.0), (Some(f32::MIN), 0.0)] {
            let mut operands = operands(&mut random, &shape);
            // The first query sees nothing, and the second nothing of the first chunk.
            operands[3][..1100].fill(masked);
            *operands[0].last_mut().unwrap() = f32::NAN;
            for guard in [Guard::None, Guard::Masked, Guard::Nan] {
                check(&shape, Scoring { fill, guard, ..PLAIN }, &operands);
            }
        }
    }
}

#[test]
fn huge_values_have_a_finite_mean_and_count_under_tiny_weights() {
    let mut random = Random(3);
    for queries in [1, 20] {
        let shape = shape([1, queries, 50, 8, 8], true);
        let mut operands = operands(&mut random, &shape);
        operands[2].iter_mut().for_each(|value| *value = value.abs() * 1e38);
        check(&shape, PLAIN, &operands);
        operands[2][..16].fill(0.0);
        operands[3].iter_mut().enumerate().for_each(|(at, mask)| *mask = if at % 50 == 0 { 0.0 } else { -88.0 });
        check(&shape, Scoring { scale: 0.0, ..PLAIN }, &operands);
    }
}

/// Hides from each query the keys after its own.
fn make_causal(shape: &AttentionShape, mask: &mut [f32], masked: f32) {
    let hidden = mask.iter_mut().enumerate().filter(|(at, _)| at % shape.keys > at / shape.keys % shape.queries);
    hidden.for_each(|(_, mask)| *mask = masked);
}

#[test]
fn chunks_without_weight_are_skipped_unless_a_value_is_not_finite() {
    let shape = shape([1, 110, 250, 4, 4], true);
    let mut operands = operands(&mut Random(4), &shape);
    make_causal(&shape, &mut operands[3], f32::MIN);
    // The second sequence sees nothing of its first chunk.
    operands[3][110 * 250..].chunks_mut(250).for_each(|row| row.reverse());
    check(&shape, PLAIN, &operands);
    *operands[2].last_mut().unwrap() = f32::NAN;
    operands[2][249 * 8] = f32::INFINITY;
    check(&shape, PLAIN, &operands);
}

/// Compares the gradients with finite differences, along a random direction for each operand.
fn check_gradients(random: &mut Random, shape: &AttentionShape, scoring: Scoring, operands: &[Vec<f32>; 4]) {
    let &AttentionShape { queries, keys, depth, value_depth, .. } = shape;
    let shapes = [[queries, depth], [keys, depth], [keys, value_depth]].map(|x| [&shape.batch[..], &x].concat());
    let (views, [q, k, v, mask]) = (shapes.each_ref().map(|shape| View::dense(shape)), operands);
    let grad = random.floats(volume(&shape.batch) * queries * value_depth);
    let directions = [0, 1, 2].map(|operand| random.floats(operands[operand].len()));
    let expected = [0, 1, 2].map(|operand| {
        let loss = |step: f64| -> f64 {
            let mut moved = wide(operands);
            moved[operand].iter_mut().zip(&directions[operand]).for_each(|(x, &by)| *x += step * f64::from(by));
            by_plain_loops(shape, scoring, &moved).iter().zip(&grad).map(|(x, &grad)| x * f64::from(grad)).sum()
        };
        (loss(1e-6) - loss(-1e-6)) / 2e-6
    });
    let results = contexts().map(|cx| {
        let plan = AttentionGradient::new(&cx, shape.clone(), views.clone(), scoring);
        let mut found = shapes.each_ref().map(|shape| poisoned(volume(shape)));
        let results = found.each_mut().map(|result| &mut result[..]);
        plan.run(&cx, [q, k, v, mask, &grad], results, &mut poisoned(plan.scratch_len(cx.threads())));
        for (operand, view) in [&shape.q, &shape.k, &shape.v].into_iter().enumerate() {
            let along = indices(&shapes[operand]).map(|at| directions[operand][offset(view, &at)]);
            let terms = Vec::from_iter(along.zip(&found[operand]).map(|(by, slope)| f64::from(by * slope)));
            let (sum, size) = (terms.iter().sum::<f64>(), terms.iter().map(|term| term * term).sum::<f64>().sqrt());
            assert!(
                (sum - expected[operand]).abs() <= 2e-5 * size + 1e-5,
                "operand {operand} of {shape:?}: {sum} {expected:?}"
            );
        }
        found.concat()
    });
    assert_threads_agree(&results.collect::<Vec<_>>());
}

#[test]
fn gradients_agree_with_finite_differences() {
    let mut random = Random(5);
    for sizes in [[1, 1, 1, 1, 1], [3, 7, 19, 5, 9], [1, 33, 40, 64, 70], [1, 200, 205, 3, 2], [3, 100, 9, 2, 2]] {
        let unmasked = shape(sizes, false);
        let operands = operands(&mut random, &unmasked);
        check_gradients(&mut random, &unmasked, Scoring { scale: -1.25, ..PLAIN }, &operands);
        for (fill, masked, guard) in [
            (None, f32::NEG_INFINITY, Guard::Nan),
            (Some(f32::NEG_INFINITY), 0.0, Guard::Masked),
            (Some(-2.0), 0.0, Guard::None),
        ] {
            let (shape, mut operands) = (shape(sizes, true), operands.clone());
            make_causal(&shape, &mut operands[3], masked);
            // The first query sees nothing.
            operands[3][0] = masked;
            check_gradients(&mut random, &shape, Scoring { fill, guard, ..PLAIN }, &operands);
        }
    }
}
