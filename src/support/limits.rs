//! Every limit on size and nesting past which input is refused. `docs/limits.md` has the same table, and a test compares them.

// Tensors and types

/// Dimensions of one tensor.
pub const MAX_RANK: usize = 32;
/// Terms and factors of one symbolic size, written out.
pub const MAX_SIZE_PARTS: usize = 500;
/// Equal parts that `split` or `fission` makes of an axis, or `split-matches` of a match.
pub const MAX_PARTS: usize = 65_536;
/// Operands of `einsum`.
pub const MAX_EINSUM_OPERANDS: usize = 64;
/// A stride, dilation, padding or pool size.
pub const MAX_WINDOW_STEP: usize = 2_147_483_647;
/// Displacements of `nn.correlation` along one axis.
pub const MAX_DISPLACEMENTS: usize = 129;
/// Samples along one side of a bin that `vision.roi_align` is asked for.
pub const MAX_SAMPLE_RATIO: usize = 64;
/// Pixels from the origin to a corner of a region that is pooled.
pub const MAX_REGION_COORDINATE: usize = 4_194_304;
/// Types, match patterns and attribute lists inside one another.
pub const MAX_TYPE_DEPTH: usize = 100;
/// Parts of one type, written out.
pub const MAX_TYPE_SIZE: usize = 4_194_304;
/// Parts of one type beyond 16 times its longest list, and of an attribute beyond the metadata's nodes.
pub const MAX_REPEATED_PARTS: usize = 131_072;
/// Data types inside one another that a gradient converts.
pub const MAX_NESTED_DATA_TYPES: usize = 16;

// Functions

/// Nodes and operands of one function, together.
pub const MAX_FUNCTION_SIZE: usize = 100_000_000;
/// Brackets and blocks inside one another in text.
pub const MAX_TEXT_NESTING: usize = 5_000;
/// Branches and local functions inside one another.
/// Low enough that whatever is built can be printed and read again.
pub const MAX_REGION_DEPTH: usize = 2_000;
/// Steps to check that a `match` covers every case.
pub const MAX_COVERAGE_STEPS: usize = 20_000_000;
/// Definitions of operators inside one another.
pub const MAX_DEFINITION_DEPTH: usize = 64;
/// Calls under way at once, tail calls not counted.
pub const MAX_CALL_DEPTH: usize = 4_000_000;
/// Errors reported for one text.
pub const MAX_ERRORS: usize = 20;

// Passes

/// Brackets inside one another in a pipeline.
pub const MAX_PIPELINE_NESTING: usize = 32;
/// Passes that one pipeline runs.
pub const MAX_PASSES: usize = 100_000;
/// Rounds of a `repeat` with no `max`.
pub const MAX_REPEAT_ROUNDS: usize = 100;
/// Nodes after a round of `repeat`, beyond 64 times those before the first.
pub const MAX_REPEAT_GROWTH: usize = 250_000;
/// Nodes that `inline` or `defuse-ops` adds to a module, or `fission`, `split-matches` or `lower` to a function.
pub const MAX_GROWTH: usize = 10_000_000;

// Patterns and rules

/// Patterns, or a rule's expressions, inside one another.
pub const MAX_PATTERN_DEPTH: usize = 200;
/// Parts of one pattern, written out.
pub const MAX_PATTERN_SIZE: usize = 100_000;
/// Steps to match at one node, beyond 32 for each node of the function.
pub const MAX_MATCH_STEPS: usize = 20_000_000;
/// Rewrites in one pass, beyond 16 for each node.
pub const MAX_REWRITES: usize = 1_000_000;
/// Rewrites that follow from one node, beyond 2 for each node.
pub const MAX_CHAINED_REWRITES: usize = 10_000;
/// Nodes that one sweep of rules builds, beyond 64 for each node.
pub const MAX_REWRITE_GROWTH: usize = 2_000_000;
/// Sweeps of rules over a function or a module.
pub const MAX_REWRITE_ROUNDS: usize = 64;

// Files

/// Bytes of the header of a `.safetensors` file, as the format has it.
pub const MAX_SAFETENSORS_HEADER: usize = 100_000_000;
/// Bytes of the header of a NumPy array.
pub const MAX_NPY_HEADER: usize = 65_536;
/// A stride, dilation, padding or kernel size in an ONNX model.
pub const MAX_ONNX_WINDOW_STEP: usize = 268_435_455;
/// Nodes of an ONNX model, with its functions expanded.
pub const MAX_ONNX_NODES: usize = 4_000_000;
/// Calls of ONNX functions inside one another.
pub const MAX_ONNX_CALL_NESTING: usize = 100;
/// Messages inside one another in an ONNX file, of which a subgraph takes three.
pub const MAX_ONNX_NESTING: usize = 400;
/// Branches and loops inside one another in ONNX export.
/// Readers of Protocol Buffers stop at 100 nested messages.
pub const MAX_EXPORTED_GRAPH_DEPTH: usize = 30;
/// Pixels along an axis of a resize that ONNX export writes as a table.
pub const MAX_EXPORTED_PIXELS: usize = 1_048_576;
