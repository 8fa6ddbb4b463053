//! From gradients to new weights and a new state. All that is shared is computed first, as scalars, so that the update of
//! a weight is one elementwise expression.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Optimizer, TrainOptions};
use crate::ir::{Builder, Copying, Emitter, Expr, Input, Mutator, NodeId, Rebuild, Ty};
use crate::ops::{self, RandomKey, TransposedAttrs};
use crate::support::{Result, ensure};
use crate::tensor::DType;

/// The part of the state from which a step draws.
pub const RANDOM_KEY: &str = "random_key";

/// Added to the norm before it divides, as in PyTorch.
const CLIP_EPSILON: f64 = 1e-6;

/// Squared gradients and `epsilon` are too small for 16 bits.
fn working_type(weight: DType) -> DType {
    if weight == DType::F64 { DType::F64 } else { DType::F32 }
}

/// A tensor that is descended, and what the step remembers of it: the old nodes at first, and then the new ones.
struct Weight<'a> {
    name: &'a str,
    value: NodeId,
    moments: Vec<NodeId>,
    /// Of the gradients since the last update.
    sum: Option<NodeId>,
    /// In the working type, once it is there.
    gradient: NodeId,
}

/// Copies a gradient, and updates each weight as soon as its gradient is there, so that none has to be kept. Clipping
/// has to wait for them all.
pub struct Update<'a> {
    options: &'a TrainOptions,
    weights: Vec<Weight<'a>>,
    /// The weights whose gradient each old node is.
    waiting: FxHashMap<NodeId, Vec<usize>>,
    /// The new values of the state's other parts.
    steps_done: Option<NodeId>,
    batches_done: Option<NodeId>,
    key: Option<NodeId>,
    /// Whether this batch is the last of those that are accumulated.
    is_due: Option<NodeId>,
    /// In `float64`: the learning rate, the step size, and the factor of the root of Adam's second moment.
    shared: [NodeId; 3],
    /// What [`Self::scalars`] gave, by a group's settings and the working type.
    scalars: FxHashMap<([u64; 2], DType), [NodeId; 3]>,
}

impl Mutator for Update<'_> {
    fn node(&mut self, cx: &mut Rebuild, id: NodeId) -> Result<NodeId> {
        let new = cx.copy(&mut Copying, id)?;
        self.release(cx.builder, id, new).map(|()| new)
    }
}

impl<'a> Update<'a> {
    /// Adds the parameters that a step needs. Each of `descended` has its value, and the old node that is its gradient.
    pub fn new(
        builder: &mut Builder,
        descended: impl Iterator<Item = (&'a Input, NodeId, NodeId)>,
        draws: bool,
        options: &'a TrainOptions,
    ) -> Result<Self> {
        let mut names: FxHashSet<String> =
            builder.params().iter().map(|&param| builder.param_name(param).into()).collect();
        let mut param = |name: &str, ty: Ty| {
            ensure!(names.insert(name.into()), Argument, "the training step needs the name of the parameter %{name}");
            builder.param(Some(name.into()), ty)
        };
        let slot = |Input { name, ty }: &Input, slot: &str| {
            (format!("{}_{slot}", name.replace('.', "_")), Ty::tensor(ty.dims.clone(), working_type(ty.dtype)))
        };
        let (mut weights, mut sums, mut waiting) = (Vec::new(), Vec::new(), FxHashMap::<_, Vec<_>>::default());
        for (input, value, gradient) in descended {
            let moments = options.optimizer.slots().iter().map(|name| slot(input, name));
            let moments = moments.map(|(name, ty)| param(&name, ty)).collect::<Result<_>>()?;
            waiting.entry(gradient).or_default().push(weights.len());
            weights.push(Weight { name: &input.name, value, moments, sum: None, gradient: NodeId::NONE });
            sums.extend((options.accumulate > 1).then(|| slot(input, "sum")));
        }
        let is_adam = matches!(options.optimizer, Optimizer::Adam { .. });
        let steps_done = is_adam.then(|| param("steps_done", Ty::scalar(DType::I64))).transpose()?;
        for (weight, (name, ty)) in weights.iter_mut().zip(sums) {
            weight.sum = Some(param(&name, ty)?);
        }
        let batches_done =
            (options.accumulate > 1).then(|| param("batches_done", Ty::scalar(DType::I64))).transpose()?;
        let key = draws.then(|| param(RANDOM_KEY, RandomKey::ty())).transpose()?;
        let rate = param("learning_rate", Ty::scalar(DType::F32))?;

        builder.emit(|emitter| {
            let (rate, step) = (emitter.expr(rate).cast(DType::F64), steps_done.map(|done| emitter.expr(done) + 1.0));
            let (mut step_size, mut correction) = (rate, rate.scalar(1.0));
            if let (Optimizer::Adam { beta1, beta2, .. }, Some(step)) = (options.optimizer, step) {
                let bias = |beta| 1.0 - rate.scalar(beta).power(step.cast(DType::F64));
                (step_size, correction) = (rate / bias(beta1), bias(beta2).rsqrt());
            }
            let batch = batches_done.map(|done| emitter.expr(done) + 1.0);
            let is_due = batch.map(|batch| batch.greater_equal(options.accumulate as f64));
            Self {
                options,
                weights,
                waiting,
                steps_done: step.zip(steps_done).map(|(new, old)| if_due(is_due, new, old)),
                batches_done: is_due.zip(batch).map(|(is_due, batch)| is_due.select(0.0, batch).id),
                key: key.map(|key| draw_from(emitter.expr(key), options.seed).id),
                is_due: is_due.map(|is_due| is_due.id),
                shared: [rate, step_size, correction].map(|scalar| scalar.id),
                scalars: FxHashMap::default(),
            }
        })
    }

    /// Takes in the gradient that was the old node `old`.
    pub fn release(&mut self, builder: &mut Builder, old: NodeId, gradient: NodeId) -> Result<()> {
        let mut ready = self.waiting.remove(&old).into_iter().flatten();
        ready.try_for_each(|at| {
            builder.emit(|emitter| {
                let Weight { value, sum, gradient: kept, .. } = &mut self.weights[at];
                let value = emitter.expr(*value);
                let mut gradient =
                    untransposed(emitter.expr(gradient)).typed_like(value).cast(working_type(value.dtype()));
                if let Some((sum, is_due)) = sum.as_mut().zip(self.is_due) {
                    gradient = emitter.expr(*sum) + gradient * (self.options.accumulate as f64).recip();
                    *sum = emitter.expr(is_due).select(0.0, gradient).id;
                }
                *kept = gradient.id;
                if self.options.clip_norm.is_none() {
                    self.descend(at, gradient);
                }
            })
        })
    }

    /// Does what had to wait for every gradient.
    pub fn finish(&mut self, builder: &mut Builder) -> Result<()> {
        let Some(most) = self.options.clip_norm else { return Ok(()) };
        builder.emit(|emitter| {
            let gradients: Vec<Expr> = self.weights.iter().map(|weight| emitter.expr(weight.gradient)).collect();
            let squares =
                gradients.iter().map(|x| x.square().sum(&Vec::from_iter(0..x.rank()), false).cast(DType::F64));
            let Some(total) = squares.reduce(|a, b| a + b) else { return };
            let factor = (most / (total.sqrt() + CLIP_EPSILON)).minimum(1.0);
            let narrow = factor.cast(DType::F32);
            for (at, gradient) in gradients.into_iter().enumerate() {
                self.descend(at, gradient * if gradient.dtype() == DType::F64 { factor } else { narrow });
            }
        })
    }

    /// The step size, the factor of the root of Adam's second moment, and that of a weight whose decay is decoupled.
    fn scalars<'e>(&mut self, emitter: &'e Emitter, [factor, decay]: [f64; 2], dtype: DType) -> [Expr<'e>; 3] {
        let [rate, step_size, correction] = self.shared.map(|scalar| emitter.expr(scalar));
        let scalars = self.scalars.entry(([factor, decay].map(f64::to_bits), dtype)).or_insert_with(|| {
            let step_size = if factor == 1.0 { step_size } else { step_size * factor };
            [step_size, correction, 1.0 - rate * (factor * decay)].map(|scalar| scalar.cast(dtype).id)
        });
        scalars.map(|scalar| emitter.expr(scalar))
    }

    fn descend<'e>(&mut self, at: usize, gradient: Expr<'e>) {
        let (emitter, settings @ [_, decay]) = (gradient.emitter, self.options.settings_of(self.weights[at].name));
        let [step_size, correction, shrinkage] = self.scalars(emitter, settings, gradient.dtype());
        let (Weight { value, moments, .. }, is_due) = (&mut self.weights[at], self.is_due.map(|id| emitter.expr(id)));
        let old = emitter.expr(*value);
        let mut weight = old.cast(gradient.dtype());
        let mut remember = |slot: usize, kept: f64, new: Expr<'e>| {
            let moment = emitter.expr(moments[slot]) * kept + new;
            moments[slot] = if_due(is_due, moment, moments[slot]);
            moment
        };
        let direction = match self.options.optimizer {
            Optimizer::Sgd { momentum } => {
                let gradient = if decay == 0.0 { gradient } else { gradient + weight * decay };
                if momentum == 0.0 { gradient } else { remember(0, momentum, gradient) }
            }
            Optimizer::Adam { beta1, beta2, epsilon } => {
                if decay != 0.0 {
                    weight = weight * shrinkage;
                }
                let mean = remember(0, beta1, gradient * (1.0 - beta1));
                let square = remember(1, beta2, gradient.square() * (1.0 - beta2));
                mean / (square.sqrt() * correction + epsilon)
            }
        };
        *value = if_due(is_due, (weight - direction * step_size).cast(old.dtype()), old.id);
    }

    pub fn new_weights(&self) -> impl Iterator<Item = (&'a str, NodeId)> {
        self.weights.iter().map(|weight| (weight.name, weight.value))
    }

    fn optimizer_state(&self) -> impl Iterator<Item = NodeId> {
        self.weights.iter().flat_map(|weight| weight.moments.iter().copied()).chain(self.steps_done)
    }

    /// How many parts of the state, from the first, are the optimiser's own.
    pub fn own_state(&self) -> usize {
        self.optimizer_state().count()
    }

    /// In the order of the parameters.
    pub fn new_state(&self) -> Vec<NodeId> {
        let sums = self.weights.iter().filter_map(|weight| weight.sum);
        self.optimizer_state().chain(sums).chain(self.batches_done).chain(self.key).collect()
    }
}

/// The transpose of a matmul as a matmul, so that a gradient lies in the order of its weight.
fn untransposed(gradient: Expr) -> Expr {
    let emitter = gradient.emitter;
    let found = emitter.inspect(|builder| {
        let transpose = builder.operation(gradient.id).filter(|operation| operation.op == &ops::TRANSPOSE)?;
        let product = builder.operands(gradient.id)[0];
        let matmul = builder.operation(product).filter(|operation| operation.op == &ops::MATMUL)?;
        let &[a, b] = builder.operands(product) else { return None };
        let like = builder.ty(product).as_tensor().filter(|tensor| tensor.rank() == 2)?;
        let is_like = |id| builder.ty(id).as_tensor().is_some_and(|x| (x.rank(), x.dtype) == (2, like.dtype));
        let swaps = ops::permutation(transpose, 2).is_ok_and(|order| order[..] == [1, 0]);
        (swaps && is_like(a) && is_like(b)).then(|| (a, b, TransposedAttrs::of(matmul)))
    });
    let Some((a, b, TransposedAttrs { transpose_a, transpose_b })) = found else { return gradient };
    let attrs = TransposedAttrs { transpose_a: !transpose_b, transpose_b: !transpose_a };
    emitter.op(&ops::MATMUL, &[emitter.expr(b), emitter.expr(a)], attrs)
}

fn if_due<'e>(is_due: Option<Expr<'e>>, new: Expr<'e>, old: NodeId) -> NodeId {
    is_due.map_or(new, |is_due| is_due.select(new, new.emitter.expr(old))).id
}

/// Lets the step's draws follow from `key`, and gives the next step's. No key is all zeros, which stands for the seed's.
fn draw_from(key: Expr, seed: u64) -> Expr {
    let emitter = key.emitter;
    let is_unset = key.equal(0.0).reduce(&ops::ALL, &[0], false);
    let key = is_unset.select(emitter.constant(RandomKey::of_seed(seed).to_tensor()), key);
    key.with(&ops::FOLD_IN, emitter.int(0)).op(&ops::SET_KEY, ());
    key.with(&ops::FOLD_IN, emitter.int(1))
}
