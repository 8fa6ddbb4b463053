use super::*;
use crate::View;
use crate::testing::{Random, assert_close, contexts, indices, offset};

fn random_axis(random: &mut Random) -> PooledAxis {
    let (size, dilation) = (1 + random.below(9), 1 + random.below(2));
    if random.below(2) == 0 {
        let halves =
            [(0, size / 2), (size / 2, size - size / 2)].map(|(start, count)| Window { start, count, divisor: 2 });
        return PooledAxis { size, dilation: 1, windows: halves.into() };
    }
    let windows = (0..random.below(6)).map(|_| {
        let start = random.below(size);
        Window { start, count: random.below((size - start).div_ceil(dilation) + 1), divisor: 1 + random.below(3) }
    });
    PooledAxis { size, dilation, windows: windows.collect() }
}

#[test]
fn pools_and_their_gradients_agree_with_plain_loops() {
    let (mut random, contexts) = (Random(1), Vec::from_iter(contexts()));
    for _ in 0..200 {
        let axes = Vec::from_iter((0..1 + random.below(3)).map(|_| random_axis(&mut random)));
        let (batch, channels) = (random.pick(&[0, 1, 1, 7]), random.pick(&[0, 1, 5, 16, 75, 107, 130]));
        let kind = random.pick(&[PoolKind::Max, PoolKind::Average]);
        let shape = |size: fn(&PooledAxis) -> usize| {
            Vec::from_iter([batch].into_iter().chain(axes.iter().map(size)).chain([channels]))
        };
        let (input_shape, output_shape) = (shape(|axis| axis.size), shape(|axis| axis.windows.len()));
        // Few different values, so that maxima tie.
        let input = Vec::from_iter(
            random.floats(volume(&input_shape)).into_iter().map(|x| if x > 1.99 { f32::NAN } else { x.round() }),
        );
        let gradient = random.floats(volume(&output_shape));
        let (mut expected, mut expected_gradient) = (Vec::new(), vec![0.0; input.len()]);
        for (at, &gradient) in indices(&output_shape).zip(&gradient) {
            let windows = Vec::from_iter(axes.iter().zip(&at[1..]).map(|(axis, &i)| axis.windows[i]));
            let counts = Vec::from_iter(windows.iter().map(|window| window.count));
            let offsets = Vec::from_iter(indices(&counts).map(|tap| {
                let mut index = at.clone();
                (0..axes.len()).for_each(|i| index[i + 1] = windows[i].start + tap[i] * axes[i].dilation);
                offset(&View::dense(&input_shape), &index)
            }));
            if kind == PoolKind::Max {
                let first_top = offsets.iter().rev().max_by(|&&a, &&b| (input[a] + 0.0).total_cmp(&(input[b] + 0.0)));
                expected.push(first_top.map_or(f32::NEG_INFINITY, |&i| input[i]));
                first_top.inspect(|&&i| expected_gradient[i] += gradient);
            } else {
                let divisor = windows.iter().map(|window| window.divisor as f32).product::<f32>();
                expected.push(offsets.iter().map(|&i| input[i]).sum::<f32>() / divisor);
                offsets.iter().for_each(|&i| expected_gradient[i] += gradient / divisor);
            }
        }
        let pooling = Pooling::new(kind, batch, channels, &axes);
        for cx in &contexts {
            let (mut output, mut input_gradient) = (vec![9.0; expected.len()], vec![9.0; input.len()]);
            pooling.run(cx, &input, &mut output);
            pooling.gradient(cx, &input, &gradient, &mut input_gradient);
            assert_close(&output, &expected, 0.0);
            assert_close(&input_gradient, &expected_gradient, 0.0);
        }
    }
}
