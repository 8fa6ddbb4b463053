//! `nn.attention` as one kernel, and `nn.attention_grad` as another.

use irpass_kernels::attention::Guard;
use irpass_kernels::fused::Reduce;

use super::{TracedNode, Values, fused_expr};
use crate::exec::graph::{Graph, Value};
use crate::exec::kernel::{Attention, Exact};
use crate::exec::layout::{Extent, Extents, Grid, Layout, Strided, product};
use crate::ops::{self, AttentionAttrs, SoftmaxGuard};
use crate::support::Result;
use crate::tensor::DType;
use crate::transform::scales::distributes;

/// A plain `nn.attention`, to which the definition reduces the others, or its gradient.
pub fn operator(graph: &mut Graph, op_node: &TracedNode) -> Result<Option<Values>> {
    let (op, (dtype, shape)) = (op_node.operation.op, &op_node.results[0]);
    if (op != &ops::ATTENTION && op != &ops::ATTENTION_GRAD) || *dtype != DType::F32 {
        return Ok(None);
    }
    let grad = (op == &ops::ATTENTION_GRAD).then(|| &op_node.args[0]);
    let (args, shape) = grad.map_or((op_node.args, shape), |grad| (&op_node.args[1..], &grad.shape));
    let (attrs, rank) = (AttentionAttrs::of(op_node.operation), shape.len());
    let [q, k, v] = [0, 1, 2].map(|operand| &args[operand]);
    let (queries, keys, depth, value_depth) = (shape[rank - 2], v.shape[rank - 2], q.shape[rank - 1], shape[rank - 1]);
    let scale = attrs.scale.unwrap_or_else(|| ops::default_scale(depth.pin()));
    if !attrs.is_plain(args.len()) || attrs.softcap.is_some() || !distributes(scale, 1.0, DType::F32) {
        return Ok(None);
    }
    let guard = match attrs.guard {
        SoftmaxGuard::None => Guard::None,
        SoftmaxGuard::Masked => Guard::Masked,
        SoftmaxGuard::Nan => Guard::Nan,
    };
    let selects = args.get(3).is_some_and(|mask| mask.dtype == DType::Bool);
    let fill = selects.then(|| Exact(attrs.mask_value.unwrap_or(f64::NEG_INFINITY) as f32));

    let (batch, groups) = (&shape[..rank - 2], Extent::from(attrs.groups));
    let mut shared_batch = Extents::from(batch);
    shared_batch.iter_mut().rev().take(1).for_each(|heads| *heads = heads.divided(groups).as_length());
    let shared_heads = product(&shared_batch);
    // The results are stored as the queries are, since what follows usually undoes the transposition of those.
    let order = Some(graph.storage_order(q)).filter(|order| order[rank - 1] == rank - 1);
    let order = order.unwrap_or_else(|| (0..rank).collect());
    let gradients = [[queries, depth], [keys, depth], [keys, value_depth]];
    let written = if grad.is_some() { &gradients[..] } else { &[[queries, value_depth]] };
    let shapes = Vec::from_iter(written.iter().map(|matrix| [batch, matrix].concat()));
    let places = Vec::from_iter(shapes.iter().map(|shape| Layout::stored_as(shape, &order)));
    let mask = args.get(3).map(|mask| fused_expr::cast(graph, mask, DType::F32));

    // With `repeats` of 1, a group's queries are the rows of one head, which then reads its keys and values once.
    let mut attempt = |repeats: Extent, [copies_mask, copies_all]: [bool; 2]| {
        let mut spread = |x: &Value, batch: &[Extent], matrix: [Extent; 2], copies: bool| {
            let own = graph.broadcast(x, &[&x.shape[..x.rank().saturating_sub(2)], &matrix].concat());
            let own = if copies { graph.contiguous(&own) } else { own };
            let all = graph.broadcast(&own, &[batch, &matrix].concat());
            if copies_all { graph.contiguous(&all) } else { all }
        };
        let mask = mask.as_ref().map(|mask| spread(mask, batch, [queries, keys], copies_mask).at);
        let q = spread(q, batch, [queries, depth], false).at;
        let grad = grad.map(|grad| spread(grad, batch, [queries, value_depth], false).at);
        let shared = [(k, depth), (v, value_depth)].map(|(x, depth)| spread(x, &shared_batch, [keys, depth], false));
        let [k, v] = shared.map(|x| {
            let depth = x.shape[rank - 1];
            let once = x.reshaped(&[shared_heads, Extent::ONE, keys, depth]);
            graph.broadcast(&once, &[shared_heads, repeats, keys, depth]).at
        });
        let rows = queries * groups.divided(repeats);
        let mut matrices =
            vec![(&q.layout, [rows, depth]), (&k.layout, [keys, depth]), (&v.layout, [keys, value_depth])];
        matrices.extend(grad.as_ref().map(|grad| (&grad.layout, [rows, value_depth])));
        let free = matrices.len();
        let sizes = if grad.is_some() { written } else { &[[rows, value_depth]] };
        matrices.extend(places.iter().zip(sizes.iter().copied()));
        matrices.extend(mask.as_ref().map(|mask| (&mask.layout, [rows, keys])));
        let (batch, mut views) = common_batch(shared_heads * repeats, &matrices, free)?;
        let mask_view = mask.as_ref().and_then(|_| views.pop());
        let attention = Attention {
            batch,
            sizes: [rows, keys, depth, value_depth],
            mask: mask_view,
            gradients: views.split_off(4).try_into().ok(),
            views: views.try_into().ok()?,
            scale: Exact(scale as f32),
            fill,
            guard,
        };
        Some((attention, Vec::from_iter([q, k, v].into_iter().chain(grad).chain(mask))))
    };
    let copies = [[false, false], [true, false], [true, true]];
    let in_rows = (queries == 1 && grad.is_none()).then_some((Extent::ONE, copies[0]));
    let mut attempts = in_rows.into_iter().chain(copies.map(|copies| (groups, copies)));
    let Some((attention, operands)) = attempts.find_map(|(repeats, copies)| attempt(repeats, copies)) else {
        return Ok(None);
    };
    let first = graph.add(attention, operands, DType::F32, places[0].len());
    let mut results = Values::new();
    for (number, shape) in shapes.iter().enumerate() {
        let node = if number == 0 { first } else { graph.sibling(first, number, DType::F32, product(shape)) };
        results.push(graph.stored_as(node, shape, &order));
    }
    if grad.is_some() {
        for ((each, operand), groups) in results.iter_mut().zip([q, k, v]).zip([Extent::ONE, groups, groups]) {
            *each = summed(graph, each, groups, &operand.shape);
        }
    }
    Ok(Some(results))
}

/// The gradient of an operand of `shape`, from one for `each` head of queries. It may be shared by `groups`, and broadcast.
fn summed(graph: &mut Graph, each: &Value, groups: Extent, shape: &[Extent]) -> Value {
    let mut sum = each.clone();
    if groups != 1 {
        let (heads, mut sizes) = (each.rank() - 3, each.shape.clone());
        sizes[heads] = sizes[heads].divided(groups).as_length();
        let in_groups = each.reshaped(&[&sizes[..=heads], &[groups], &sizes[heads + 1..]].concat());
        sum = fused_expr::reduce(graph, Reduce::Sum, &in_groups, &[heads + 1]).reshaped(&sizes);
    }
    let axes = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis] == 1));
    fused_expr::reduce(graph, Reduce::Sum, &sum, &axes).reshaped(shape)
}

/// The axes of the kernel's batch, and a view of each stack of `heads` matrices. All but the first `free` need contiguous
/// rows. `None` where the kernel cannot follow a layout.
fn common_batch(heads: Extent, stacks: &[(&Layout, [Extent; 2])], free: usize) -> Option<(Extents, Vec<Strided>)> {
    let split = |&(layout, [rows, columns]): &(&Layout, [Extent; 2])| {
        layout.axes(&[heads, rows, columns]).filter(|_| !layout.runs_backwards())
    };
    let axes: Vec<Vec<Layout>> = stacks.iter().map(split).collect::<Option<_>>()?;
    let grid = Grid::of(heads, axes.iter().map(|axes| &axes[0]))?;
    let view = |(operand, axes): (usize, &Vec<Layout>)| {
        let mut view = grid.view(&axes[0]);
        view.strides.extend([axes[1].stride()?, axes[2].stride()?]);
        (axes[2].is_contiguous() || operand < free).then_some(view)
    };
    Some((grid.shape(), axes.iter().enumerate().map(view).collect::<Option<_>>()?))
}
