use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::f16;

use super::*;
use crate::DType::{self, *};
use crate::testing::{Random, assert_close, contexts, indices, offset};
use crate::{Context, View};

fn run(cx: &Context, program: &Program, inputs: &[Vec<f32>], outputs: &mut [Vec<f32>]) {
    let inputs: Vec<&[u8]> = inputs.iter().map(|input| cast_slice(input)).collect();
    let mut outputs: Vec<&mut [u8]> = outputs.iter_mut().map(|output| cast_slice_mut(output)).collect();
    program.run(cx, &inputs, &mut outputs, &mut vec![0xff; program.scratch_bytes(cx.threads())]).unwrap();
}

/// A view of `shape` that is dense, or has axes broadcast, reversed or spaced out, and the buffer behind it.
fn random_input(random: &mut Random, shape: &[usize]) -> (View, Vec<f32>) {
    let plain = random.below(3) == 0;
    let (mut view, mut len) = (View { offset: 0, strides: vec![0; shape.len()] }, 1);
    for (stride, &size) in view.strides.iter_mut().zip(shape).rev() {
        let step: isize = if plain { 1 } else { random.pick(&[0, 0, 0, 1, 1, 1, -1, 2]) };
        *stride = step * len as isize;
        view.offset += if step < 0 { size.saturating_sub(1) * len } else { 0 };
        len *= (size * step.unsigned_abs()).max(1);
    }
    (view, random.floats(len))
}

/// A program, with the value of each of its nodes at every index worked out by plain loops.
struct Model {
    builder: Builder,
    values: Vec<(Value, Vec<f32>)>,
}

impl Model {
    fn grow(&mut self, random: &mut Random, row_len: Option<usize>) {
        let [(a, xs), (b, ys), (c, zs)] = [(); 3].map(|()| random.pick(&self.values));
        let zip = |f: fn(f32, f32) -> f32| xs.iter().zip(&ys).map(|(&x, &y)| f(x, y)).collect();
        let builder = &mut self.builder;
        let (value, expected): (_, Vec<f32>) = match (random.below(10), row_len) {
            (0, _) => (builder.binary(Binary::Add, a, b), zip(|x, y| x + y)),
            (1, _) => (builder.binary(Binary::Subtract, a, b), zip(|x, y| x - y)),
            (2 | 3, _) => (builder.binary(Binary::Multiply, a, b), zip(|x, y| x * y)),
            (4, _) => (builder.binary(Binary::Minimum, a, b), zip(f32::min)),
            (5, _) => (builder.binary(Binary::Maximum, a, b), zip(f32::max)),
            (6, _) => {
                let less = builder.compare(Compare::Less, a, b);
                let chosen = (0..xs.len()).map(|i| if xs[i] < ys[i] { zs[i] } else { xs[i] });
                (Some(builder.select(less, c, a)), chosen.collect())
            }
            (7 | 8, Some(len)) => {
                let tops =
                    xs.chunks(len.max(1)).flat_map(|row| vec![row.iter().copied().fold(f32::MIN, f32::max); len]);
                (builder.reduce_rows(Reduce::Max, a), tops.collect())
            }
            _ => (builder.unary(Unary::Relu, a), zip(|x, _| x.max(0.0))),
        };
        self.values.push((value.unwrap(), expected));
    }
}

fn sum_lines(values: &[f32], [groups, lines, columns]: [usize; 3]) -> Vec<f32> {
    let sum = |at: Vec<usize>| {
        (0..lines).map(|line| f64::from(values[(at[0] * lines + line) * columns + at[1]])).sum::<f64>()
    };
    indices(&[groups, columns]).map(|at| sum(at) as f32).collect()
}

#[test]
fn random_programs_agree_with_plain_loops_and_across_threads() {
    let (mut random, contexts) = (Random(1), Vec::from_iter(contexts()));
    for _ in 0..600 {
        let shape: Vec<usize> =
            (0..random.below(4)).map(|_| random.pick(&[0, 1, 1, 2, 3, 3, 8, 13, 37, 70, 1100])).collect();
        let total: usize = shape.iter().product();
        if total > 100_000 {
            continue;
        }
        let mut model = Model { builder: Builder::new(&shape), values: Vec::new() };
        let row_axis = (random.below(2) == 0).then(|| random.below(shape.len() + 1));
        row_axis.inspect(|&axis| model.builder.set_row_axis(axis));
        let end = random.below(row_axis.unwrap_or(shape.len()) + 1);
        let reduced = (random.below(2) == 0).then(|| random.below(end + 1)..end);
        let mut outputs = vec![random.floats(total), random.floats(total)];
        let mut inputs = Vec::new();
        for index in 0..3 {
            let (view, data) = random_input(&mut random, &shape);
            let expected = indices(&shape).map(|at| data[offset(&view, &at)]).collect();
            model.values.push((model.builder.input(index, F32, view), expected));
            inputs.push(data);
        }
        model.values.push((model.builder.constant(F32, 0.25), vec![0.25; total]));
        (0..2).for_each(|index| model.values.push((model.builder.input_in_place(index, F32), outputs[index].clone())));
        (0..random.below(14))
            .for_each(|_| model.grow(&mut random, row_axis.map(|axis| shape[axis..].iter().product())));
        let mut expected = Vec::new();
        for (value, elements) in [model.values.last().unwrap().clone(), random.pick(&model.values)] {
            model.builder.output(value);
            expected.push(elements);
        }
        if let Some(axes) = reduced {
            let (value, elements) = random.pick(&model.values);
            let grid = [0..axes.start, axes.clone(), axes.end..shape.len()].map(|axes| shape[axes].iter().product());
            model.builder.set_reduced_axes(axes);
            model.builder.output_reduced(Reduce::Sum, value);
            expected.push(sum_lines(&elements, grid));
            outputs.push(vec![f32::NAN; grid[0] * grid[2]]);
        }
        let program = model.builder.finish();
        let results = Vec::from_iter(contexts.iter().map(|cx| {
            let mut outputs = outputs.clone();
            run(cx, &program, &inputs, &mut outputs);
            outputs
        }));
        for (index, expected) in expected.iter().enumerate() {
            assert_close(&results[0][index], expected, if index < 2 { 0.0 } else { 1e-3 });
        }
        assert!(results.iter().all(|result| *result == results[0]));
    }
}

#[test]
fn row_recipes_agree_with_their_definitions() {
    for (rows, len) in [(5, 0), (1, 1), (300, 10), (70, 129), (3, 2500)] {
        let mut x = Random(2).floats(rows * len);
        x.iter_mut().skip(len).take(1).for_each(|x| *x = f32::NAN);
        let mut builder = Builder::new(&[rows, len]);
        builder.set_row_axis(1);
        let input = builder.input(0, F32, View::dense(&[rows, len]));
        for value in [builder.softmax(input), builder.log_softmax(input)] {
            builder.output(value.unwrap());
        }
        let sum = builder.reduce_rows(Reduce::Sum, input).unwrap();
        builder.output_rows(sum);
        let mut expected = vec![Vec::new(); 3];
        for row in (0..rows).map(|row| x[row * len..][..len].iter().map(|&x| f64::from(x))) {
            let total = row.clone().map(f64::exp).sum::<f64>();
            expected[0].extend(row.clone().map(|x| (x.exp() / total) as f32));
            expected[1].extend(row.clone().map(|x| (x - total.ln()) as f32));
            expected[2].push(row.sum::<f64>() as f32);
        }
        let program = builder.finish();
        for cx in contexts() {
            let mut outputs: Vec<_> = expected.iter().map(|values| vec![7.0; values.len()]).collect();
            run(&cx, &program, &[x.clone()], &mut outputs);
            outputs.iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, 1e-5));
        }
    }
}

/// Applies `f` to two vectors of one type.
fn apply<T: Pod, R: Pod>(
    cx: &Context,
    element: DType,
    [a, b]: [&[T]; 2],
    f: impl Fn(&mut Builder, Value, Value) -> Option<Value>,
) -> Result<Vec<R>, DivisionByZero> {
    let mut builder = Builder::new(&[a.len()]);
    let [x, y] = [0, 1].map(|index| builder.input(index, element, View::dense(&[a.len()])));
    let result = f(&mut builder, x, y).unwrap();
    builder.output(result);
    let (program, mut output) = (builder.finish(), vec![R::zeroed(); a.len()]);
    let mut scratch = vec![0; program.scratch_bytes(1)];
    program.run(cx, &[cast_slice(a), cast_slice(b)], &mut [cast_slice_mut(&mut output)], &mut scratch).map(|()| output)
}

#[test]
fn single_precision_agrees_with_double() {
    use {Binary::*, Unary::*};
    let special = [0.0, -0.0, 0.5, -2.5, 1.0, 3.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
    let (a, b): (Vec<f32>, Vec<f32>) = special.iter().flat_map(|&a| special.map(|b| (a, b))).unzip();
    let check = |f: &dyn Fn(&mut Builder, Value, Value) -> Option<Value>| {
        for cx in contexts() {
            let wide = apply(&cx, F32, [&a, &b], |builder, x, y| {
                let (x, y) = (builder.cast(x, F64), builder.cast(y, F64));
                f(builder, x, y).map(|result| builder.cast(result, F32))
            });
            assert_close(&apply(&cx, F32, [&a, &b], f).unwrap(), &wide.unwrap(), 1e-6);
        }
    };
    let rounding = [Ceil, Floor, Round, Trunc];
    for op in [Abs, Cos, Erf, Exp, Gelu, GeluSlope, Log, Negative, Relu, Rsqrt, Sigmoid, Sign, Sin, Sqrt, Tanh]
        .iter()
        .chain(&rounding)
    {
        check(&|builder, x, _| builder.unary(*op, x));
    }
    for op in [Add, Subtract, Multiply, Divide, FloorDivide, Power, Maximum, Minimum] {
        check(&|builder, x, y| builder.binary(op, x, y));
    }
    for exponent in (-17..=17).map(|quarters| f64::from(quarters) / 4.0) {
        check(&|builder, x, _| {
            Some(builder.constant(builder.element(x), exponent)).and_then(|y| builder.binary(Power, x, y))
        });
    }
    for scale in [1.0, 1e10] {
        check(&|builder, x, _| {
            let scale = builder.constant(builder.element(x), scale);
            let whole = builder.binary(Multiply, x, scale).map(|x| builder.cast(x, I32))?;
            Some(builder.cast(whole, F32))
        });
    }
    for op in [Compare::Equal, Compare::NotEqual, Compare::Less, Compare::LessEqual] {
        check(&|builder, x, y| Some(builder.compare(op, x, y)).map(|mask| builder.cast(mask, F32)));
    }
}

#[test]
fn integers_wrap_round_as_named_and_report_division_by_zero() {
    let cx = Context::new(1);
    let on =
        |op, b: &[i8]| apply::<i8, i8>(&cx, I8, [&[-128, 7, -7, 100], b], |builder, x, y| builder.binary(op, x, y));
    assert_eq!(on(Binary::Multiply, &[-1, -2, 2, 3]), Ok(vec![-128, -14, -14, 44]));
    assert_eq!(on(Binary::Divide, &[-1, -2, 2, 3]), Ok(vec![-128, -3, -3, 33]));
    assert_eq!(on(Binary::FloorDivide, &[-1, -2, 2, 3]), Ok(vec![-128, -4, -4, 33]));
    assert_eq!(on(Binary::FloorMod, &[-1, -2, 2, 3]), Ok(vec![0, -1, 1, 1]));
    assert_eq!(on(Binary::TruncMod, &[1, 1, 0, 1]), Err(DivisionByZero));
}

#[test]
fn half_conversions_are_exact() {
    let cx = Context::new(1);
    let halves = Vec::from_iter(0..=u16::MAX);
    let wide: Vec<f32> = apply(&cx, F16, [&halves, &halves], |builder, x, _| Some(builder.cast(x, F32))).unwrap();
    assert_close(&wide, &Vec::from_iter(halves.iter().map(|&bits| f16::from_bits(bits).to_f32())), 0.0);
    let ties = wide.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0).chain([65520.0, 1e30]);
    let floats = Vec::from_iter(ties.flat_map(|x| [x.next_down(), x, x.next_up()]).chain(wide.iter().copied()));
    let narrow: Vec<u16> = apply(&cx, F32, [&floats, &floats], |builder, x, _| Some(builder.cast(x, F16))).unwrap();
    for (&x, bits) in floats.iter().zip(narrow) {
        assert!(bits == f16::from_f32(x).to_bits() || x.is_nan() && f16::from_bits(bits).is_nan(), "{x}");
    }
}
