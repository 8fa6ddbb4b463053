//! The built-in passes. A row reads the options and calls down.

mod differentiate;
mod patterns;
mod quantise;
mod relay;
mod surgery;
mod training;

pub use self::patterns::register_rules;
pub use self::relay::ABSENT;
use self::surgery::{extract, fission, required};
use super::{Keeps, Pass, PassRun};
use crate::ir::{AttrKind, AttrSpec, Module};
use crate::support::{Result, ensure, error};
use crate::tensor::parse_dtype;
use crate::transform::Budget;
use crate::{exec, transform};

pub static PASSES: &[Pass] = &[
    // Differentiation
    differentiate::GRADIENT,
    differentiate::JVP,
    differentiate::LAZY_GRADIENT_INIT,
    training::TRAIN_STEP,
    training::TRAINING_MODE,
    training::INFERENCE_MODE,
    training::APPEND_LOSS,
    Pass::new("partial-eval", |module, call| transform::partial_eval(module, call.cancel))
        .summary("Runs what does not depend on the inputs: calls, closures, data types, references and recursion."),
    Pass::new("dce", |module, _| transform::dce(module))
        .summary("Drops unused values, and the writes to references that nothing reads."),
    // Clean-up
    Pass::new("simplify", |module, call| transform::simplify(module, &|rule| call.step(rule), call.cancel))
        .summary("Exact algebra and shape clean-up, all of autodiff's overhead included."),
    relay::FOLD_EXPLICIT_PADDING,
    relay::CANONICALIZE_OPS,
    relay::CANONICALIZE_CAST,
    relay::DIV_TO_MUL,
    relay::FAST_MATH,
    relay::FLATTEN_ATROUS_CONV,
    relay::SIMPLIFY_FC_TRANSPOSE,
    relay::REMOVE_UNUSED_FUNCTIONS,
    relay::INLINE_COMPILER_FUNCTIONS,
    relay::LAMBDA_LIFT,
    // Shapes
    relay::DYNAMIC_TO_STATIC,
    relay::CHANGE_BATCH,
    relay::FLEXIBLE_SHAPE_DISPATCH,
    // Patterns
    patterns::REWRITE,
    patterns::PARTITION,
    patterns::SPLIT_MATCHES,
    patterns::OFFLOAD,
    patterns::ANNOTATE_TARGET,
    patterns::MERGE_COMPILER_REGIONS,
    patterns::PARTITION_GRAPH,
    // Quantisation
    quantise::QUANTIZE,
    quantise::TO_INTEGER,
    quantise::CANONICALIZE,
    // Optimisation and graph surgery
    Pass::group("default", DEFAULT).summary("The usual optimisations in a good order, fusion left out."),
    Pass::new("cse", |module, _| transform::cse(module)).summary("Merges pure nodes that are the same."),
    Pass::new("fold-constant", |module, call| transform::fold_constant(module, call.flag("grow")))
        .summary("Evaluates what depends on constants and known shapes alone, unless the result would be much larger, or without `grow` any larger.")
        .options(&[AttrSpec::bool("grow", true)]),
    Pass::new("inline", |module, call| transform::inline(module, call.flag("all")))
        .summary("Inlines the functions that have Inline=1, or with `all` every one that is not recursive or fused.")
        .options(&[AttrSpec::bool("all", false)]),
    Pass::new("simplify-inference", |module, call| transform::simplify_inference(module, call.flag("whole")))
        .summary("Turns norms into arithmetic, and removes dropout. With `whole`, only the batch norms that will fold.")
        .options(&[AttrSpec::bool("whole", false)]),
    Pass::new("raise", |module, call| {
        if call.flag("writable") && quantise::amplifies_rounding(module) {
            return Ok(module.clone());
        }
        transform::raise(module, call.names("ops").as_deref(), call.flag("writable"), &|rule| call.step(rule), call.cancel)
    })
    .summary("Makes the whole operators in `ops` of their pieces; by default activations, norms, rotary embeddings and attention.")
    .options(&[AttrSpec::optional("ops", AttrKind::Strs), AttrSpec::bool("writable", false)]),
    Pass::new("lower", |module, call| transform::lower(module, call.names("ops").as_deref(), call.cancel))
        .summary("Writes out the operators in `ops` by their definitions in others; by default all that have one.")
        .options(&[AttrSpec::optional("ops", AttrKind::Strs)]),
    Pass::new("fold-scale-axis", |module, call| {
        if call.flag("stored") && quantise::amplifies_rounding(module) {
            return Ok(module.clone());
        }
        transform::fold_scale_axis(module, call.flag("stored"))
    })
        .summary("Moves a scale per channel into the weights of the matmul or convolution before or after it.")
        .options(&[AttrSpec::bool("stored", false)]),
    Pass::new("fold-bias", |module, _| transform::fold_bias(module))
        .summary("Joins a constant that is added to each channel to the bias of the matmul, convolution or norm before it."),
    Pass::new("merge-moves", |module, _| transform::merge_moves(module))
        .summary("Merges reshapes, transposes, slices, paddings and concatenations, wherever that leaves fewer."),
    Pass::new("combine-parallel", |module, call| transform::combine_parallel(module, required(call, "min-branches")?))
        .summary("Merges matmuls or convolutions that share their data into one.")
        .options(&[AttrSpec::int("min-branches", 2)]),
    Pass::new("convert-layout", |module, call| transform::convert_layout(module, call.str("to"), call.get("kernel").as_str(), call.get("depthwise").as_str()))
        .summary("Converts convolutions, pools and what lies between them, with transposes only at the borders.")
        .options(&[AttrSpec::choice("to", &["NHWC", "NCHW"]), AttrSpec::optional("kernel", AttrKind::Str), AttrSpec::optional("depthwise", AttrKind::Str)]),
    Pass::new("to-mixed-precision", |module, call| {
        transform::to_mixed_precision(module, parse_dtype(call.str("dtype"))?)
    })
    .summary("Runs matmuls, convolutions and the cheap operators between them in a 16-bit float.")
    .options(&[AttrSpec::choice("dtype", &["float16", "bfloat16"])])
    .keeps(|_| Keeps::RoundedResults),
    Pass::new("fuse-ops", |module, call| transform::fuse_ops(module, required(call, "max-size")?))
        .summary("Groups operators into local Primitive=1 functions of at most `max-size` nodes.")
        .options(&[AttrSpec::int("max-size", 256)]),
    Pass::new("defuse-ops", |module, _| transform::defuse_ops(module)).summary("Undoes fuse-ops."),
    Pass::new("fission", fission)
        .summary("Splits chains of operators along `axis` into `parts`, or into as many as it takes to fit `max-bytes`.")
        .options(&[
            AttrSpec::optional("parts", AttrKind::Int),
            AttrSpec::optional("max-bytes", AttrKind::Int),
            AttrSpec::optional("axis", AttrKind::Int),
            AttrSpec::optional("pattern", AttrKind::Str),
            THREADS,
            BOUNDS,
        ]),
    Pass::new("lift-rank", |module, call| {
        transform::lift_rank(module, "main", required(call, "from")?, required(call, "to")?)
    })
    .summary("Gives the parameters of @main and the values that have one rank another, by leading ones.")
    .options(&[AttrSpec::int("from", 1), AttrSpec::int("to", 4)]),
    Pass::new("extract", extract)
        .summary("Makes @main of its part between named values, or of the part that comes `from` some origins.")
        .options(&[
            AttrSpec::optional("inputs", AttrKind::Any),
            AttrSpec::optional("outputs", AttrKind::Any),
            AttrSpec::optional("from", AttrKind::Str),
        ])
        .keeps(|_| Keeps::Nothing),
];

/// The threads whose scratch `max-bytes` has to hold.
const THREADS: AttrSpec = AttrSpec::int("threads", 1);

/// The greatest sizes of named dimensions, as `name=size`.
const BOUNDS: AttrSpec = AttrSpec::optional("bounds", AttrKind::Strs);

/// Runs `pass` with what `max-bytes` and its options say of the global `function`.
fn with_budget(
    module: &Module,
    function: &str,
    call: &PassRun,
    pass: impl FnOnce(Option<Budget>) -> Result<Module>,
) -> Result<Module> {
    let Some(max_bytes) = call.size("max-bytes")? else {
        ensure!(call.names("bounds").is_none(), Argument, "`bounds` needs `max-bytes`");
        return pass(None);
    };
    let threads = required(call, "threads")?;
    ensure!(threads > 0, Argument, "`threads` must be at least 1");
    let read = |bound: &String| {
        let parts =
            bound.rsplit_once('=').and_then(|(name, size)| Some((name.trim().into(), size.trim().parse().ok()?)));
        parts.ok_or_else(|| error!(Argument, "a bound is written like \"batch=32\", not \"{bound}\""))
    };
    let bounds = call.names("bounds").iter().flatten().map(read).collect::<Result<Vec<_>>>()?;
    let bounds = &transform::bounds_for(module.function(function.trim_start_matches('@'))?, &bounds)?;
    pass(Some(Budget { max_bytes, bounds, peak_bytes: &|module| exec::portable_peak_bytes(module, threads) }))
}

/// `cse` comes before the scales are folded, so that a product which stands twice is seen to have two users.
/// Activations and norms are raised before that too, or they would lose a factor by which runtimes know them.
const DEFAULT: &str = "inline, cse, fold-constant(grow=false), raise(writable=true), \
    simplify-inference(whole=true), merge-moves, simplify, fold-explicit-padding, cse, \
    fold-scale-axis(stored=true), fold-bias, fold-constant(grow=false), simplify, cse, dce";

/// TVM's names, and the pass that each stands for. An empty one has nothing to do on this IR.
pub static ALIASES: &[(&str, &str)] = &[
    ("AnnotateTarget", "annotate-target"),
    ("BackwardFoldScaleAxis", "fold-scale-axis"),
    ("BatchingOps", "combine-parallel"),
    ("CanonicalizeCast", "canonicalize-cast"),
    ("CanonicalizeOps", "canonicalize-ops"),
    ("ChangeBatch", "change-batch"),
    ("CombineParallelBatchMatmul", "combine-parallel"),
    ("CombineParallelConv2D", "combine-parallel"),
    ("CombineParallelDense", "combine-parallel"),
    ("ConvertLayout", "convert-layout"),
    ("DeadCodeElimination", "dce"),
    ("DefuseOps", "defuse-ops"),
    ("DivToMul", "div-to-mul"),
    ("DynamicToStatic", "dynamic-to-static"),
    ("EliminateCommonSubexpr", "cse"),
    ("FakeQuantizationToInteger", "fake-quantization-to-integer"),
    ("FastMath", "fast-math"),
    ("FirstOrderGradient", "gradient(mode=first-order)"),
    ("FlattenAtrousConv", "flatten-atrous-conv"),
    ("FlexibleShapeDispatch", "flexible-shape-dispatch"),
    ("FoldConstant", "fold-constant"),
    ("FoldExplicitPadding", "fold-explicit-padding"),
    ("FoldScaleAxis", "fold-scale-axis"),
    ("ForwardFoldScaleAxis", "fold-scale-axis"),
    ("FuseOps", "fuse-ops"),
    ("InferType", ""),
    ("Inline", "inline"),
    ("InlineCompilerFunctionsBoundTo", "inline-compiler-functions"),
    ("LambdaLift", "lambda-lift"),
    ("LazyGradientInit", "lazy-gradient-init"),
    ("MergeCompilerRegions", "merge-compiler-regions"),
    ("MergeComposite", "partition"),
    ("PartialEval", "partial-eval"),
    ("PartialEvaluate", "partial-eval"),
    ("PartitionGraph", "partition-graph"),
    ("RemoveUnusedFunctions", "remove-unused-functions"),
    ("SimplifyExpr", "simplify"),
    ("SimplifyFCTranspose", "simplify-fc-transpose"),
    ("SimplifyInference", "simplify-inference"),
    ("ToANormalForm", ""),
    ("ToBasicBlockNormalForm", ""),
    ("ToGraphNormalForm", ""),
    ("ToMixedPrecision", "to-mixed-precision"),
    ("qnn.CanonicalizeOps", "canonicalize-qnn"),
];
