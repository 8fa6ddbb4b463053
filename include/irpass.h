// irpass: a typed tensor IR with autodiff, pattern rewriting and a CPU executor. Made from src/capi; do not edit.
//
// Errors     A function that can fail returns an `irpass_error *`, which the caller frees, or NULL for success. A failure
//            leaves NULL or zero in its `out`. The others give NULL or zero for a NULL handle. A builder keeps its first
//            error instead. Nothing is printed, and nothing unwinds.
// Ownership  A result that is not `const` is the caller's, to free with its `_free`, in any order; `_free(NULL)` does
//            nothing. A `const` result is borrowed from the argument that the comment names. Arguments are borrowed for
//            the call, unless the comment says that irpass takes them over.
// Threads    Any function may be called on any thread, and by several at once on a handle that it takes as `const`. One
//            that it takes otherwise must be that call's alone. Each handle's comment has the exceptions.
// Callbacks  They run on the caller's thread with no lock held, and may call irpass. They must return: no exception and
//            no `longjmp` may leave one. To fail, return `irpass_error_new`, or an error that irpass gave you.
// Strings    UTF-8 that ends in a NUL. A path may be any bytes.
// Options    Start from `{.size = sizeof options}`, since zero is the default of every field; NULL is all defaults.
// Growth     Nothing is ever removed or changed. A later version may add functions, constants, and fields at the end of
//            the structs that begin with their size or say so.

#ifndef IRPASS_H
#define IRPASS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// DLPack's. Include dlpack.h, before or after this header, to look inside.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

typedef struct irpass_api irpass_api;

// The size of a dimension that is known only when the program runs: `?`, or a name.
#define IRPASS_DIM_OPEN -1

// Its two operands may change places. This and the next are bits of `properties`; patterns spell them `#commutative`.
#define IRPASS_PROPERTY_COMMUTATIVE 1

// The result is linear in the first operand, so zeros there give zeros.
#define IRPASS_PROPERTY_LINEAR 2

// Likewise in each of the first two.
#define IRPASS_PROPERTY_BILINEAR 4

// The result is linear in all operands together, as a sum is.
#define IRPASS_PROPERTY_ADDITIVE 8

// `f(x * s)` is `f(x) * s` where `s` is positive.
#define IRPASS_PROPERTY_POSITIVELY_HOMOGENEOUS 16

// Each element of the result is one of the first operand.
#define IRPASS_PROPERTY_REARRANGING 32

// The result is the first operand in another shape.
#define IRPASS_PROPERTY_RESHAPING 64

// The result is the first operand, broadcast.
#define IRPASS_PROPERTY_BROADCASTING 128

// It says in a few words what a constant would spell out, so `fold-constant` keeps it, and reads its value for its users.
#define IRPASS_PROPERTY_FILL 256

// No pass evaluates it.
#define IRPASS_PROPERTY_UNFOLDED 512

// `fuse-ops` leaves it outside every function.
#define IRPASS_PROPERTY_BARRIER 1024

// `simplify-inference` replaces it by its expansion.
#define IRPASS_PROPERTY_EXPANDED_FOR_INFERENCE 2048

// Any number of operands may follow those that are counted.
#define IRPASS_PROPERTY_VARIADIC 4096

// Each call runs just once, in the order of the program, whether its result is used or not. It has a kernel, and promises
// nothing else but that it may be variadic.
#define IRPASS_PROPERTY_IMPURE 8192

// The version of this header. It goes up when a release adds to the API.
#define IRPASS_API_VERSION 2

// Builds a module, one global function after another, typing each expression as it is made. It keeps its first error:
// every `irpass_build_*` after that does nothing and gives no expression, so only `irpass_builder_finish` needs a check.
// One thread uses it at a time. One that is given to a callback builds inside a function of irpass's: it cannot define
// or finish anything, and ends with the callback.
typedef struct irpass_builder irpass_builder;

// The keys and values of a decoder, kept from one run to the next. It holds every input that the function gives back
// with more appended along a dynamic axis. They grow in place, so a run copies none of what is there.
// One thread may use it at a time; a second gets an error.
typedef struct irpass_cache irpass_cache;

// A flag that stops the passes and runs which were given it. Any thread may use it at any time.
typedef struct irpass_cancel irpass_cancel;

// A failure: a code, a message and perhaps a place in a text. It never changes.
typedef struct irpass_error irpass_error;

// A function that is ready to run. Threads may share it, and run it at the same time.
typedef struct irpass_executable irpass_executable;

// The expressions of a global function and of all branches and local functions inside it. It is always borrowed: from a
// module, when threads may share it, or from a builder or a callback, when they may not.
typedef struct irpass_function irpass_function;

// A list of matches. It never changes, and threads may share it. Its expressions are those of the function or module
// handle that was searched.
typedef struct irpass_matches irpass_matches;

// Global functions and data types, all typed. It never changes, and threads may share it.
typedef struct irpass_module irpass_module;

// The nodes of an ONNX model, as parts that irpass runs and the rest. Threads may share it.
typedef struct irpass_onnx_split irpass_onnx_split;

// Describes expressions; `docs/patterns.md` has the language. It never changes, and threads may share it. Each
// constructor gives a pattern that the caller owns, and leaves the caller's own parts to be freed at any time. Names have
// no `?`, `%` or `@`.
typedef struct irpass_pattern irpass_pattern;

// Passes with their options, in order. It never changes, and threads may share it.
typedef struct irpass_pipeline irpass_pipeline;

// Rules, which rewriting applies, and named patterns, which partitioning cuts out. Earlier ones go first. Threads may share
// it; a pass uses it as it was when the pass began.
typedef struct irpass_rules irpass_rules;

// A dense, row-major tensor in the CPU's memory. Its type never changes. Threads may share it while none writes its
// elements.
typedef struct irpass_tensor irpass_tensor;

// Tensors under distinct names, in the order in which they came. Threads may share it while none changes it.
typedef struct irpass_tensor_map irpass_tensor_map;

// A compiled training step, with its weights and the optimiser's state. One thread uses it at a time.
typedef struct irpass_trainer irpass_trainer;

// The type of a value. It never changes, and threads may share it.
typedef struct irpass_type irpass_type;

// A list of verdicts. It never changes, and threads may share it.
typedef struct irpass_verdicts irpass_verdicts;

// What kind of thing went wrong. A later version may add codes.
typedef uint32_t irpass_code;

// Takes a warning, such as of a tensor that no parameter uses. The message lasts until the callback returns. An error
// makes the call that warned fail.
typedef struct irpass_error *(*irpass_warning_callback)(void *user, const char *message);

// Where a thread's warnings go. Without a callback they are dropped.
typedef struct irpass_warning_handler {
  irpass_warning_callback callback;
  void *user;
} irpass_warning_handler;

// Says whether to stop. It is asked between any two steps of a pass or a run, on the thread of that call, so it has to be
// quick.
typedef bool (*irpass_cancel_poll)(void *user);

// Destroys the user data of a callback that irpass keeps. It is called exactly once, when the callback is no longer
// needed or the call that took it fails. It may be NULL.
typedef void (*irpass_destructor)(void *user);

// Which fields of an `irpass_attr` hold its value.
typedef uint32_t irpass_attr_kind;

// A named value: an attribute of an operator or a function, or an option of a pass. It is plain data, which irpass
// copies where it takes one. `irpass_attr_int` and its like, at the end of this header, fill one in.
typedef struct irpass_attr {
  const char *name;
  irpass_attr_kind kind;
  int64_t integer;
  double number;
  const char *string;
  const int64_t *integers;
  const struct irpass_attr *items;
  size_t count;
} irpass_attr;

// The type of a tensor's elements. Each value has the bytes of DLPack's `DLDataType`: code, bits and one lane.
typedef uint32_t irpass_dtype;

// The forms of a type.
typedef uint32_t irpass_type_kind;

// The shape that a parameter is to have, in which `IRPASS_DIM_OPEN` leaves a dimension as it is. Where no parameter has the
// name, it is that of a dimension, and the shape is its one size.
typedef struct irpass_param_shape {
  // Without `%`.
  const char *name;
  const int64_t *shape;
  size_t rank;
} irpass_param_shape;

// One way to make a value of a data type.
typedef struct irpass_constructor {
  const char *name;
  const struct irpass_type *const *fields;
  size_t field_count;
} irpass_constructor;

// An algebraic data type. Its constructors' fields may use its type parameters, and name it or any other.
typedef struct irpass_data_type {
  const char *name;
  const char *const *type_params;
  size_t type_param_count;
  const struct irpass_constructor *constructors;
  size_t constructor_count;
} irpass_data_type;

// How a module is written down.
typedef uint32_t irpass_format;

// Options for reading a module.
typedef struct irpass_load_options {
  size_t size;
  irpass_format format;
  // What errors call a text that is read from memory.
  const char *name;
  // As for `irpass_module_bind_params` on `@main`. An ONNX model whose ranks or axes depend on an input needs it here.
  const struct irpass_tensor_map *params;
  // As for `irpass_module_fix_shapes` on `@main`.
  const struct irpass_param_shape *shapes;
  size_t shape_count;
  // Unless NULL, an ONNX model's float weights become parameters after its inputs, so that they can be trained,
  // and this gets their values. The caller owns the map, which is empty for Relay text.
  struct irpass_tensor_map **weights;
  // Tensors such as the module will be run on. An ONNX input that has an initialiser is a constant, unless this or
  // `shapes` names it. An input with no stated rank takes the rank of its tensor. No elements are read.
  const struct irpass_tensor_map *inputs;
  const struct irpass_cancel *cancel;
} irpass_load_options;

// Takes the next piece of what is being written. An error ends the writing.
typedef struct irpass_error *(*irpass_writer)(void *user, const void *data, size_t size);

// A file to write, from one of `module`, `tensors` and `data`.
typedef struct irpass_file {
  const char *path;
  // With `format`, as for `irpass_module_save`.
  const struct irpass_module *module;
  irpass_format format;
  // As for `irpass_tensor_map_save`.
  const struct irpass_tensor_map *tensors;
  // `size` bytes of any other kind, such as a report. The ending may not be a module's or a tensor file's.
  const void *data;
  size_t size;
} irpass_file;

// Options for `irpass_onnx_split_new`.
typedef struct irpass_onnx_split_options {
  size_t size;
  // Constants in the place of the inputs or initialisers with these very names.
  const struct irpass_tensor_map *params;
  const struct irpass_cancel *cancel;
} irpass_onnx_split_options;

// Nodes that irpass runs as one module. Only irpass makes one, and a later version may add fields.
typedef struct irpass_onnx_part {
  // Their positions in the main graph, in rising order.
  const size_t *nodes;
  size_t node_count;
} irpass_onnx_part;

// A node that is in no part. Only irpass makes one, and a later version may add fields.
typedef struct irpass_onnx_left_node {
  // Its position in the main graph.
  size_t node;
  // For people. It names the node.
  const char *reason;
  // Whether irpass lacks its operator or one in its subgraphs. If not, the cause is a type, a rank or an attribute.
  bool lacks_operator;
} irpass_onnx_left_node;

// A value in a function: a parameter, a constant, a call. It is plain data, to copy and to compare field by field, and
// every use checks that it belongs to the function or builder at hand. All zeros is no expression.
typedef struct irpass_expr {
  // Tells functions apart. None is ever used again.
  uint64_t owner;
  // The position in the function. Operands come before their users.
  uint64_t index;
} irpass_expr;

// The forms that the left side of a `match` arm takes.
typedef uint32_t irpass_case_kind;

// The left side of a `match` arm. It is plain data.
typedef struct irpass_case {
  irpass_case_kind kind;
  const char *constructor;
  const struct irpass_case *fields;
  size_t field_count;
} irpass_case;

// A function's body, a branch or a `match` arm. Only irpass makes one, and a later version may add fields.
typedef struct irpass_region {
  const struct irpass_expr *params;
  size_t param_count;
  // Its other expressions, in the order in which they run.
  const struct irpass_expr *exprs;
  size_t expr_count;
  // An expression of this region, or of one around it.
  struct irpass_expr result;
  // The `IRPASS_NODE_RECUR` of a local function that calls itself, or none.
  struct irpass_expr recur;
  // The left side of a `match` arm, or NULL.
  const struct irpass_case *arm;
} irpass_region;

// A global function, spelt out. Only irpass makes one, and a later version may add fields.
typedef struct irpass_global {
  // Without `@`.
  const char *name;
  const struct irpass_type *type;
  const struct irpass_attr *attrs;
  size_t attr_count;
  const struct irpass_region *body;
} irpass_global;

// The kinds of expression.
typedef uint32_t irpass_node_kind;

// An expression, spelt out. What its kind does not use is zero or NULL. Only irpass makes one, and a later version may
// add fields.
typedef struct irpass_node {
  irpass_node_kind kind;
  const struct irpass_type *type;
  // The name of its variable, without `%`, or NULL. The parameters of a global always have one.
  const char *name;
  // The name of the operator, the global or the constructor.
  const char *symbol;
  const struct irpass_expr *operands;
  size_t operand_count;
  const struct irpass_attr *attrs;
  size_t attr_count;
  const struct irpass_region *const *regions;
  size_t region_count;
  // Writing it, as an output, a weight or through `irpass_tensor_data`, changes a copy and never the function.
  const struct irpass_tensor *constant;
  size_t field;
  // Whether a `match` may leave cases out.
  bool partial;
  // The function, `if` or `match` that this stands directly inside. None at the top of a global, and until that one is built.
  struct irpass_expr parent;
  // Where it was written, or NULL and zeros.
  const char *file;
  uint32_t line;
  uint32_t column;
} irpass_node;

// What a function declares beside its parameters.
typedef struct irpass_signature {
  size_t size;
  // The names by which it is generic.
  const char *const *type_params;
  size_t type_param_count;
  // NULL takes the type of the body.
  const struct irpass_type *result;
  // Such as `Primitive=1` or `Composite="name"`.
  const struct irpass_attr *attrs;
  size_t attr_count;
} irpass_signature;

// One expression that a mutator is asked about. Only irpass makes one, and a later version may add fields.
typedef struct irpass_visit {
  // Builds the new function. Its expressions stay valid until the last visit in that function.
  struct irpass_builder *builder;
  // The old function, as the module lends it.
  const struct irpass_function *function;
  // An expression of the old function.
  struct irpass_expr expr;
  // The new expressions that stand for its operands.
  const struct irpass_expr *operands;
  size_t operand_count;
} irpass_visit;

// Sets `replacement` to a new expression that is to stand for the old one, or leaves it alone to have that copied.
typedef struct irpass_error *(*irpass_mutator)(void *user,
                                               const struct irpass_visit *visit,
                                               struct irpass_expr *replacement);

// How an operator's results depend on its operands. Fusion, fission and patterns go by it.
typedef uint32_t irpass_op_class;

// Variants of a list of patterns, to combine with `|`.
typedef uint32_t irpass_pattern_flags;

// What a name of the pattern stands for. Only irpass makes one, and a later version may add fields.
typedef struct irpass_binding {
  // Without `?`.
  const char *name;
  // None unless it names an expression of the function that was searched.
  struct irpass_expr expr;
  // The type that it names, or that of `expr`; else NULL.
  const struct irpass_type *type;
  // An attribute, a dimension, a shape, or the name of a data type, an operator or a constructor; else
  // `IRPASS_ATTR_NONE`. A dynamic dimension is `IRPASS_DIM_OPEN`.
  struct irpass_attr value;
  // As `value`, but a symbolic dimension is an `IRPASS_ATTR_SIZE`, so that it can stand in an attribute.
  struct irpass_attr symbolic;
} irpass_binding;

// One way in which a pattern matches. Only irpass makes one, and a later version may add fields.
typedef struct irpass_match {
  // In the result of `irpass_module_match`, the global that holds the expressions; else NULL.
  const char *global;
  // One, unless the pattern has `&`. It is no expression where a function pattern matches `global` itself.
  const struct irpass_expr *roots;
  size_t root_count;
  // The calls, tuples, fields and constants that the pattern spells out, in order.
  const struct irpass_expr *exprs;
  size_t expr_count;
  const struct irpass_binding *const *bindings;
  size_t binding_count;
} irpass_match;

// What a predicate is asked about. All of it is borrowed for the call. Only irpass makes one, and a later version may add
// fields.
typedef struct irpass_candidate {
  // The function that holds `expr`. It is not `searched` where a function pattern looks into a global.
  const struct irpass_function *function;
  // What the sub-pattern has matched. For a global function itself, its result.
  struct irpass_expr expr;
  // The function that holds the expressions of `so_far`.
  const struct irpass_function *searched;
  // The match as far as it has come.
  const struct irpass_match *so_far;
} irpass_candidate;

// Sets `accept`, which is false to begin with. It must give the same answer when it is asked again, and runs on any thread
// that uses the pattern.
typedef struct irpass_error *(*irpass_predicate)(void *user, const struct irpass_candidate *candidate, bool *accept);

// Where to look for matches.
typedef struct irpass_match_options {
  size_t size;
  // Look at the result of `@main` alone.
  bool root_only;
  // Also match as if the bodies of `Primitive` functions stood in place of their calls.
  bool across_fused;
  // The most matches to give; 0 for all.
  size_t limit;
} irpass_match_options;

// One match that a rule is asked to replace. All of it is borrowed for the call. Only irpass makes one, and a later version
// may add fields.
typedef struct irpass_rewrite_call {
  // Builds the replacement.
  struct irpass_builder *builder;
  // The function as it has been rewritten so far, which holds the expressions of `matched` and knows their types.
  const struct irpass_function *function;
  const struct irpass_match *matched;
} irpass_rewrite_call;

// Sets `replacement` to an expression of the root's type, or for several roots to a tuple with a field for each. Leaving it
// alone declines, and so does building the same again. It runs on any thread that uses the rules.
typedef struct irpass_error *(*irpass_rewriter)(void *user,
                                                const struct irpass_rewrite_call *call,
                                                struct irpass_expr *replacement);

// How a rule is applied, to combine with `|`.
typedef uint32_t irpass_rule_flags;

// What becomes of a value inside a match that is also used outside it.
typedef uint32_t irpass_escape;

// A region that could be offloaded. All of it is borrowed for the call. Only irpass makes one, and a later version may add
// fields.
typedef struct irpass_offload_region {
  // The function that holds the expressions.
  const struct irpass_function *function;
  // In the order of the program.
  const struct irpass_expr *exprs;
  size_t expr_count;
  const struct irpass_expr *inputs;
  size_t input_count;
  const struct irpass_expr *results;
  size_t result_count;
  size_t operators;
  // Each is -1 where a size is dynamic. The constants are those that go inside.
  int64_t input_bytes;
  int64_t result_bytes;
  int64_t constant_bytes;
} irpass_offload_region;

// Sets `accept`, which is false to begin with.
typedef struct irpass_error *(*irpass_region_check)(void *user, const struct irpass_offload_region *region, bool *accept);

// An operator that is not offloaded. All of it is borrowed for the call. Only irpass makes one, and a later version may add
// fields.
typedef struct irpass_staying {
  const struct irpass_function *function;
  // `irpass_expr_provenance` gives its origins.
  struct irpass_expr expr;
  const char *reason;
} irpass_staying;

// Hears why an operator is not offloaded.
typedef struct irpass_error *(*irpass_offload_report)(void *user, const struct irpass_staying *staying);

// Which regions a back end takes; a limit of 0 is none. What it refuses stays as it was, for the next target or the CPU.
typedef struct irpass_offload_policy {
  size_t size;
  size_t max_operators;
  size_t max_inputs;
  // Of a region's inputs, constants and results together. No region with a dynamic size is within it.
  size_t max_bytes;
  size_t min_operators;
  // Is shown the region that a merge would make, where that is within the limits. It may be asked again.
  irpass_region_check can_merge;
  // Is shown each region once merging has ended.
  irpass_region_check is_worth;
  irpass_offload_report report;
  // For all three.
  void *user;
} irpass_offload_policy;

// Options for rewriting, partitioning and offloading.
typedef struct irpass_rules_options {
  size_t size;
  // For rewriting: one sweep, with at most one rule at each expression.
  bool once;
  // Dissolve the `Primitive` functions whose borders a match crosses. Offloading always does.
  bool across_fused;
  // For partitioning and offloading.
  irpass_escape escape;
  const struct irpass_cancel *cancel;
  // For rewriting: as if every rule had `IRPASS_RULE_RETYPE`.
  bool retype;
  // For offloading; NULL takes every region.
  const struct irpass_offload_policy *policy;
} irpass_rules_options;

// Options for `irpass_check_rules`.
typedef struct irpass_check_options {
  size_t size;
  // The one rule to check; NULL for all.
  const char *rule;
  uint64_t seed;
  // How many programs to try each rule on; 0 for 4000.
  size_t programs;
  // The error allowed in a float, as a share of it; 0 goes by its data type.
  double tolerance;
  // No input or constant is NaN or infinite, and a result that was may become anything.
  bool finite;
  // Small modules whose `@main` is varied, for the rules that apply to few of the programs which their patterns describe.
  const struct irpass_module *const *examples;
  size_t example_count;
  const struct irpass_cancel *cancel;
} irpass_check_options;

// What a check found.
typedef uint32_t irpass_outcome;

// The verdict on one rule. Only irpass makes one, and a later version may add fields.
typedef struct irpass_verdict {
  const char *rule;
  irpass_outcome outcome;
  // The different programs in which results were compared, and those comparisons.
  size_t programs;
  size_t runs;
  // What `irpass check-rules` prints for it.
  const char *text;
  // A counterexample, which runs on `inputs`, and on which the rule fails or changes a result; else both are NULL.
  const struct irpass_module *module;
  const struct irpass_tensor_map *inputs;
} irpass_verdict;

// What an origin names.
typedef uint32_t irpass_origin_kind;

// One thing that an expression came from.
typedef struct irpass_origin {
  irpass_origin_kind kind;
  // For a place, the file.
  const char *name;
  // For a place, from 1; otherwise 0.
  uint32_t line;
  uint32_t column;
} irpass_origin;

// Where an expression came from, and what it is. Only irpass makes one, and a later version may add fields.
typedef struct irpass_provenance {
  // The most telling first.
  const struct irpass_origin *origins;
  size_t origin_count;
  // The values of the model that the expression is. There are several where values turned out to be the same.
  const char *const *value_names;
  size_t value_name_count;
} irpass_provenance;

// An entry of ONNX's `metadata_props`.
typedef struct irpass_property {
  const char *key;
  const char *value;
} irpass_property;

// What a model says of itself. What it does not say is "" or 0; NULL may be given for "".
typedef struct irpass_metadata {
  size_t size;
  const char *graph_name;
  const char *graph_doc;
  const char *doc;
  const char *producer;
  const char *producer_version;
  const char *domain;
  int64_t version;
  const struct irpass_property *properties;
  size_t property_count;
} irpass_metadata;

// What a hook is told. All of it is borrowed for the call. Only irpass makes one, and a later version may add fields.
typedef struct irpass_pass_event {
  const char *pass;
  // The pass's input before it runs, and its result afterwards.
  const struct irpass_module *module;
  // The expressions in `module`.
  size_t expr_count;
  // Afterwards, the time that the pass took.
  double seconds;
  // Afterwards, why `verify` could check the module but not compare results; or NULL.
  const char *unverified;
} irpass_pass_event;

// Watches a pipeline. An error ends it.
typedef struct irpass_error *(*irpass_pass_hook)(void *user, const struct irpass_pass_event *event);

// Puts the inputs of `@main` for the sample with this number, from 0 on, into the empty map `sample`. Past the last, it
// leaves that empty. irpass is done with the tensors before it asks again.
typedef struct irpass_error *(*irpass_sample_source)(void *user, size_t index, struct irpass_tensor_map *sample);

// Hears how many samples a pass has done. `total` is 0 where it is not known. An error ends the pipeline.
typedef struct irpass_error *(*irpass_progress_hook)(void *user, const char *pass, size_t done, size_t total);

// Options for running a pipeline.
typedef struct irpass_pipeline_options {
  size_t size;
  // The names of passes to skip, inside `default` too.
  const char *const *disabled;
  size_t disabled_count;
  // After each pass, check the module, and run it before and after on seeded inputs. A difference is an
  // `IRPASS_ERROR_PASS` that names the pass and, in a rewrite, the rule.
  bool verify;
  uint64_t verify_seed;
  // The error allowed in a float result, as a share of its largest element. 0 goes by the data types in use.
  double verify_tolerance;
  const struct irpass_cancel *cancel;
  irpass_pass_hook before_pass;
  irpass_pass_hook after_pass;
  // For all callbacks.
  void *user;
  // Where to put a table of each pass's time and size, as a string that the caller owns.
  char **report;
  // What `quantize` calibrates on, unless it names files.
  irpass_sample_source samples;
  irpass_progress_hook progress;
} irpass_pipeline_options;

// One function that a back end is offered. All of it is borrowed for the call. Only irpass makes one, and a later version
// may add fields.
typedef struct irpass_backend_call {
  // The function's `Composite` attribute, or else its `Compiler`.
  const char *name;
  // Its `@main` is the function, with the constants that it reads.
  const struct irpass_module *module;
  // The name of a global, such as `npu_1`, which that `@main` has as its `global_symbol`; NULL for a local function.
  const char *symbol;
} irpass_backend_call;

// Sets `code` to a vector of `uint8`, which irpass takes over even if the callback fails, and copies unless it is frozen.
// Where it is left NULL, the region stays as it is.
typedef struct irpass_error *(*irpass_region_compiler)(void *user,
                                                       const struct irpass_backend_call *call,
                                                       struct irpass_tensor **code);

// The code of one region. All of it is borrowed for the call. Only irpass makes one, and a later version may add fields.
typedef struct irpass_code_call {
  const char *target;
  // The name that the region had, such as `npu_1`.
  const char *symbol;
  // As the file had them, so check them as you would any input.
  const void *data;
  size_t size;
} irpass_code_call;

// DLPack's `DLTensor` under a name of ours, so that this header and `dlpack.h` can be included in either order. The
// layout is the same: a pointer to one can be cast to a pointer to the other. Those that irpass gives are on the CPU
// (`device_type` 1), dense and row-major, with `byte_offset` 0.
typedef struct irpass_dltensor {
  void *data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  irpass_dtype dtype;
  const int64_t *shape;
  // In elements.
  const int64_t *strides;
  uint64_t byte_offset;
} irpass_dltensor;

// One call of a kernel of the host's. All of it is borrowed for the call. Only irpass makes one, and a later version may
// add fields.
typedef struct irpass_kernel_call {
  // Tuples are flattened. The kernel must not write these.
  const struct irpass_dltensor *inputs;
  size_t input_count;
  // Allocated already. The kernel writes every element.
  const struct irpass_dltensor *outputs;
  size_t output_count;
  // Every attribute of an operator, in the order of its definition. None for a function.
  const struct irpass_attr *attrs;
  size_t attr_count;
} irpass_kernel_call;

// Computes an operator or a function. It runs on the thread that called irpass, so on several at once where they share
// an executable.
typedef struct irpass_error *(*irpass_kernel)(void *user, const struct irpass_kernel_call *call);

// A kernel that runs in place of the functions whose `Composite` or `Compiler` attribute is `name`.
typedef struct irpass_host_kernel {
  const char *name;
  irpass_kernel kernel;
  void *user;
  // Called when the executable is freed, or when compiling fails.
  irpass_destructor destroy;
} irpass_host_kernel;

// Fills in `kernel` but for its name; irpass takes that over even if the callback fails. It is called once for each region
// while an executable is compiled, so this is the place to put constants on a device, and the kernel's `destroy` to free them.
typedef struct irpass_error *(*irpass_code_loader)(void *user,
                                                   const struct irpass_code_call *call,
                                                   struct irpass_host_kernel *kernel);

// Compiles one function, by filling in `kernel` but for its name; irpass takes that over even if the callback fails. Where
// it is left alone, the body runs, and the functions inside that are offered in turn.
typedef struct irpass_error *(*irpass_backend)(void *user,
                                               const struct irpass_backend_call *call,
                                               struct irpass_host_kernel *kernel);

// Makes kernels of the code that was compiled for `target`.
typedef struct irpass_loader {
  const char *target;
  irpass_code_loader load;
  void *user;
  // Called once nothing can need the loader any more, which may be before its kernels end.
  irpass_destructor destroy;
} irpass_loader;

// Options for compiling.
typedef struct irpass_compile_options {
  size_t size;
  // The global to run, without `@`; by default `main`.
  const char *entry;
  // The threads that a run may use, the caller's included; by default one for each core. Results do not depend on it.
  size_t threads;
  // Run the program exactly as written, on the plain evaluator and without `kernels`, `backend` or `loaders`.
  bool reference;
  // One whose name no function has is an error if it may be misspelt: if some `Composite` or `Compiler` function has no
  // kernel here, or there is no such function. Otherwise it is a warning.
  const struct irpass_host_kernel *kernels;
  size_t kernel_count;
  // Asked once, while compiling, about each `Composite` or `Compiler` function that `kernels` has nothing for. It is not
  // offered one that calls itself or `@main`, or that reads a value from around it which is not a constant.
  irpass_backend backend;
  void *backend_user;
  // For a later version. It must be 0.
  size_t reserved;
  // Stops the compiling. A run has a flag of its own.
  const struct irpass_cancel *cancel;
  // Decides the random numbers: the `n`th run draws the same for the same seed, and each run draws others.
  uint64_t seed;
  // For the regions that `irpass_module_precompile` made. They go before those of `irpass_register_loader`.
  const struct irpass_loader *loaders;
  size_t loader_count;
} irpass_compile_options;

// One tensor that goes into a run or comes out. Only irpass makes one, and a later version may add fields.
typedef struct irpass_port {
  // A parameter's name without `%`, with `.0`, `.1` for the fields of a tuple; or `out0`, `out1`.
  const char *name;
  const struct irpass_type *type;
  // What the model calls an output, where it says; otherwise the same as `name`.
  const char *model_name;
} irpass_port;

// What one kind of step cost in a run. Only irpass makes one, and a later version may add fields.
typedef struct irpass_profile_row {
  // An operator, or the operators of a fused kernel.
  const char *name;
  uint64_t calls;
  double seconds;
  double flops;
  // Read and written.
  double bytes;
  // For a step, what all that it does the work of came from.
  const struct irpass_origin *origins;
  size_t origin_count;
} irpass_profile_row;

// What a run cost. Only irpass makes one, and a later version may add fields.
typedef struct irpass_stats {
  // The most tensor storage that the run held at once: results and scratch, but not inputs and constants.
  size_t peak_bytes;
  // All tensor storage that the run asked for.
  size_t allocated_bytes;
  // With the option `profile`, the rows, and the same as a table for people. Otherwise NULL.
  const struct irpass_profile_row *const *profile;
  size_t profile_count;
  const char *profile_text;
  // With the option `profile`, a row for each step, in the order in which they first ran.
  const struct irpass_profile_row *const *steps;
  size_t step_count;
} irpass_stats;

// Options for one run.
typedef struct irpass_run_options {
  size_t size;
  // The most that `peak_bytes` may be; past it the run fails with `IRPASS_ERROR_MEMORY`. 0 is no limit.
  size_t memory_limit;
  const struct irpass_cancel *cancel;
  // Time each step of the tuned executor, for `stats`.
  bool profile;
  // Where to put what the run cost, which the caller owns.
  struct irpass_stats **stats;
} irpass_run_options;

// A result that needs memory. Only irpass makes one, and a later version may add fields.
typedef struct irpass_allocation {
  // Its position among the outputs.
  size_t index;
  irpass_dtype dtype;
  const int64_t *shape;
  size_t rank;
} irpass_allocation;

// Sets `*data` to memory for a result, aligned to the size of an element. It may be an input's, but not another
// result's, and nobody else may touch it until the run returns. It may stay NULL where there are no elements.
typedef struct irpass_error *(*irpass_allocator)(void *user, const struct irpass_allocation *result, void **data);

// Options for `irpass_plan_new`.
typedef struct irpass_plan_options {
  size_t size;
  // The global to plan, without `@`; by default `main`.
  const char *entry;
  // For a back end that emits its own code: nothing is optimised, each call is one step, and no step writes over what
  // it reads. The function must be a straight line of fixed shapes.
  bool as_written;
  // As for compiling. Scratch grows with them.
  size_t threads;
  // Offsets are multiples of this power of two; by default 64. The executor's are never aligned to less.
  size_t alignment;
} irpass_plan_options;

// Where a buffer of a plan lies.
typedef uint32_t irpass_buffer_kind;

// Memory that steps read and write. Only irpass makes one, and a later version may add fields.
typedef struct irpass_plan_buffer {
  irpass_buffer_kind kind;
  size_t bytes;
  // In the arena; otherwise 0.
  size_t offset;
  // Among the flattened inputs or results; otherwise 0.
  size_t position;
} irpass_plan_buffer;

// One step of a plan. Only irpass makes one, and a later version may add fields.
typedef struct irpass_plan_step {
  // The operator or the function that it is named after.
  const char *name;
  // What runs, such as `convolution + bias + relu`. Empty in a plan as written.
  const char *kernel;
  // What all that it does the work of came from.
  const struct irpass_origin *origins;
  size_t origin_count;
  // The numbers of buffers. In a plan as written they are in the order of the call's tensors.
  const size_t *reads;
  size_t read_count;
  const size_t *writes;
  size_t write_count;
  // In a plan as written, the index of the call for `irpass_function_expr`. Otherwise -1, as for the copy of a result that is
  // an input, a constant or another result.
  int64_t expr_index;
} irpass_plan_step;

// The steps of a run in order, and their memory. Only irpass makes one, and a later version may add fields.
typedef struct irpass_plan {
  size_t arena_bytes;
  const struct irpass_plan_buffer *const *buffers;
  size_t buffer_count;
  const struct irpass_plan_step *const *steps;
  size_t step_count;
  // The same for people, and as JSON.
  const char *text;
  const char *json;
} irpass_plan;

// Options for comparing.
typedef struct irpass_compare_options {
  size_t size;
  // By name, as for `irpass_executable_match_inputs`.
  const struct irpass_tensor_map *inputs;
  // Unless it is NULL, the inputs that are not given are filled as by `irpass_executable_random_inputs`.
  const uint64_t *seed;
  // The error allowed in a value, as a share of its largest element. NULL goes by the data types in use, and allows
  // none in integers.
  const double *tolerance;
  const struct irpass_cancel *cancel;
} irpass_compare_options;

// How far a value of the first module is from the same of the second. Only irpass makes one, and a later version may
// add fields.
typedef struct irpass_difference {
  // The node of the model that gives it, or else its place in the text.
  const char *origin;
  // Its own name, or "".
  const char *value;
  // The largest of any element. It is infinite where the shapes of results differ, or only one element is NaN.
  double absolute;
  // As a share of the first one's largest element.
  double relative;
  // The ratio of signal to noise.
  double decibels;
  bool is_result;
  // Whether `relative` is above the tolerance.
  bool differs;
} irpass_difference;

// Only irpass makes one, and a later version may add fields.
typedef struct irpass_comparison {
  // In the order in which the first module computes them, with the results last.
  const struct irpass_difference *const *rows;
  size_t row_count;
  // Where the results differ, the origin of the first row that does. Otherwise NULL.
  const char *first_difference;
  // The same as a table for people.
  const char *text;
} irpass_comparison;

// How a trainer updates the weights.
typedef uint32_t irpass_optimizer;

// The greatest size of a named dimension.
typedef struct irpass_bound {
  const char *name;
  size_t size;
} irpass_bound;

// Settings of their own for some weights.
typedef struct irpass_weight_group {
  // A name, in which `*` stands for any text and `?` for any character. It is an error if no weight fits.
  const char *pattern;
  // What multiplies each step's learning rate. NULL leaves this, or the decay, to later groups and then to the trainer.
  const double *rate_factor;
  const double *weight_decay;
} irpass_weight_group;

// Options for a trainer.
typedef struct irpass_trainer_options {
  size_t size;
  irpass_optimizer optimizer;
  // For SGD. An option of another optimiser than the chosen one is an error, unless it has its default.
  double momentum;
  // For Adam. NULL stands for 0.9, 0.999 and 1e-8.
  const double *beta1;
  const double *beta2;
  const double *epsilon;
  double weight_decay;
  // Compute values again, as far as it takes for a step's `peak_bytes` to fit. 0 is no limit.
  size_t max_bytes;
  // What `irpass_trainer_state` gave, to go on from there. It is copied.
  const struct irpass_tensor_map *state;
  const struct irpass_cancel *cancel;
  // With `max_bytes`: one for each named dimension of the inputs.
  const struct irpass_bound *bounds;
  size_t bound_count;
  // Scale the gradients down where the norm of all together is above this. 0 is no limit.
  double clip_norm;
  // Decides the random numbers, unless `state` holds a key. 0 leaves it to the options of compiling.
  uint64_t seed;
  // Update the weights only in every so many steps, by the mean of their gradients. 0 is 1.
  size_t accumulate;
  // A step gives only the loss, and takes no outputs. `irpass_trainer_evaluate` still gives all results.
  bool loss_only;
  const struct irpass_weight_group *groups;
  size_t group_count;
  // Patterns, as in a group, of the weights that are not trained. They become constants, as in
  // `irpass_module_bind_params`, and may have any data type. Running statistics are updated all the same.
  const char *const *frozen;
  size_t frozen_count;
} irpass_trainer_options;

// Declares an attribute of an operator or an option of a pass.
typedef struct irpass_attr_spec {
  // The name and the default.
  struct irpass_attr preset;
  // What it takes. With `IRPASS_ATTR_NONE` or `IRPASS_ATTR_LIST`, irpass checks nothing.
  irpass_attr_kind kind;
  // Whether it must be given, and so has no default.
  bool required;
  // In a catalog, the same for people: `axis: an integer; by default 1`. Not read otherwise.
  const char *description;
} irpass_attr_spec;

// An operator. Only irpass makes one, and a later version may add fields.
typedef struct irpass_op_info {
  const char *name;
  const char *summary;
  size_t operand_count;
  const struct irpass_attr_spec *attrs;
  size_t attr_count;
  irpass_op_class op_class;
  // As patterns spell it, without `#`.
  const char *class_name;
  bool has_gradient;
  // How many more operands may follow.
  size_t optional_operand_count;
  // `IRPASS_PROPERTY_` bits.
  uint64_t properties;
  // The same as patterns spell them, without `#`, and with `, ` between them.
  const char *property_names;
} irpass_op_info;

// A pass. Only irpass makes one, and a later version may add fields.
typedef struct irpass_pass_info {
  const char *name;
  const char *summary;
  const struct irpass_attr_spec *options;
  size_t option_count;
  // TVM's names for it, which pipelines accept too.
  const char *const *aliases;
  size_t alias_count;
} irpass_pass_info;

// The operators and passes at one moment, the host's included. It never changes, and threads may share it. Only irpass
// makes one, and a later version may add fields.
typedef struct irpass_catalog {
  // Sorted by name.
  const struct irpass_op_info *const *ops;
  size_t op_count;
  const struct irpass_pass_info *const *passes;
  size_t pass_count;
} irpass_catalog;

// A use of an operator that needs its type. All of it is borrowed for the call. Only irpass makes one, and a later
// version may add fields.
typedef struct irpass_type_query {
  // Tensors, or tuples of them.
  const struct irpass_type *const *operands;
  size_t operand_count;
  // Every attribute, in the order of the definition.
  const struct irpass_attr *attrs;
  size_t attr_count;
} irpass_type_query;

// Checks operands and attributes, and sets `result` to a type that irpass takes over: a tensor, or a tuple of them. It is
// asked when a call is built, perhaps with dynamic dimensions, and again with fixed ones before that call runs.
typedef struct irpass_error *(*irpass_type_rule)(void *user,
                                                 const struct irpass_type_query *query,
                                                 struct irpass_type **result);

// A use of an operator that is to be written in others. All of it is borrowed for the call. Only irpass makes one, and a
// later version may add fields.
typedef struct irpass_expansion {
  struct irpass_builder *builder;
  const struct irpass_expr *operands;
  size_t operand_count;
  // Every attribute, in the order of the definition.
  const struct irpass_attr *attrs;
  size_t attr_count;
} irpass_expansion;

// Builds an operator's result from operators, constants and tuples, with the type that its type rule gives.
typedef struct irpass_error *(*irpass_expander)(void *user,
                                                const struct irpass_expansion *expansion,
                                                struct irpass_expr *result);

// What an operator knows of the order of its operands' axes. `convert-layout`, `lift-rank` and `fission` go by it.
typedef uint32_t irpass_axes;

// How an operator fares in a 16-bit float. Those that `to-mixed-precision` may narrow must compute in one.
typedef uint32_t irpass_precision;

// Where the channels are, of a bilinear operator that sums products of data and weights as `nn.dense` does. A negative
// axis counts from the end. `fold-scale-axis` and `combine-parallel` go by it, and the second changes the number of
// channels, which no attribute may state.
typedef struct irpass_channels {
  // The axis that is summed over, in the first operand.
  int64_t data;
  // The same in the second.
  int64_t weights_in;
  // The axis of the result's channels, in the second operand.
  int64_t weights_out;
  // The same in the result.
  int64_t result;
} irpass_channels;

// Defines an operator. It has a `kernel` or an `expand`, and not both.
typedef struct irpass_op_def {
  size_t size;
  // Identifiers with dots between them, such as `acme.swish`.
  const char *name;
  const char *summary;
  size_t operand_count;
  const struct irpass_attr_spec *attrs;
  size_t attr_count;
  // A promise that passes rely on.
  irpass_op_class op_class;
  // With NULL, the operands are tensors of one data type and one shape, which the result has too. In the class
  // `IRPASS_CLASS_BROADCAST` their shapes broadcast.
  irpass_type_rule type_rule;
  // Computes it, from nothing but its operands and attributes.
  irpass_kernel kernel;
  // Writes it in other operators, from which it has its evaluation, its speed and its gradient.
  irpass_expander expand;
  // For all three callbacks.
  void *user;
  // Called only if registering fails, since an operator lasts as long as the process.
  irpass_destructor destroy;
  // How many more operands may follow. One that is left out before a given one is a `Tensor[(0), bool]`.
  size_t optional_operand_count;
  // `IRPASS_PROPERTY_` bits. These and the next three are promises that passes rely on.
  uint64_t properties;
  irpass_axes axes;
  irpass_precision precision;
  // Where the second operand is weights, or NULL. A bilinear convolution's follow from its layouts.
  const struct irpass_channels *channels;
} irpass_op_def;

// A use of an operator, one of whose operands needs its gradient. All of it is borrowed for the call. Only irpass makes
// one, and a later version may add fields.
typedef struct irpass_backward {
  struct irpass_builder *builder;
  const struct irpass_expr *operands;
  size_t operand_count;
  // Every attribute, in the order of the definition.
  const struct irpass_attr *attrs;
  size_t attr_count;
  struct irpass_expr result;
  // Of the type of `result`.
  struct irpass_expr result_gradient;
  // The operand in question. It holds floats, and a wanted gradient flows through it.
  size_t operand;
} irpass_backward;

// Builds the gradient of one operand, of that operand's type, from operators, constants and tuples. Leaving `gradient`
// unset means zero. What the calls for several operands repeat is computed once.
typedef struct irpass_error *(*irpass_gradient_rule)(void *user,
                                                     const struct irpass_backward *backward,
                                                     struct irpass_expr *gradient);

// One run of a pass. All of it is borrowed for the call. Only irpass makes one, and a later version may add fields.
typedef struct irpass_pass_call {
  const struct irpass_module *module;
  // Every option, in the order of the definition.
  const struct irpass_attr *options;
  size_t option_count;
  // The pipeline's flag, to watch and to hand on.
  const struct irpass_cancel *cancel;
} irpass_pass_call;

// Sets `result` to a module that irpass takes over, or leaves it NULL to change nothing.
typedef struct irpass_error *(*irpass_pass_body)(void *user,
                                                 const struct irpass_pass_call *call,
                                                 struct irpass_module **result);

// Defines a pass.
typedef struct irpass_pass_def {
  size_t size;
  // A letter, then letters, digits, `-`, `_` and `.`.
  const char *name;
  const char *summary;
  const struct irpass_attr_spec *options;
  size_t option_count;
  // Whether it changes what the program computes on purpose, so that `verify` only checks the module.
  bool changes_results;
  irpass_pass_body run;
  void *user;
  // Called only if registering fails, since a pass lasts as long as the process.
  irpass_destructor destroy;
} irpass_pass_def;

// The code of a NULL error.
#define IRPASS_OK 0

// An argument or an option is not valid.
#define IRPASS_ERROR_ARGUMENT 1

// Text does not parse, or names something that does not exist.
#define IRPASS_ERROR_SYNTAX 2

// Types, shapes or attributes do not fit.
#define IRPASS_ERROR_TYPE 3

// A program failed while it ran.
#define IRPASS_ERROR_RUN 4

// A file could not be read or written.
#define IRPASS_ERROR_IO 5

// A tensor file or a model file is damaged.
#define IRPASS_ERROR_FORMAT 6

// Valid, but not something that irpass can do.
#define IRPASS_ERROR_UNSUPPORTED 7

// Past a documented limit, or a budget that a pass was given.
#define IRPASS_ERROR_LIMIT 8

// An allocation could not be met, or a run is past its memory limit.
#define IRPASS_ERROR_MEMORY 9

// The call's `irpass_cancel` was set.
#define IRPASS_ERROR_CANCELLED 10

// A callback failed.
#define IRPASS_ERROR_CALLBACK 11

// A pass could not finish, or failed its verification.
#define IRPASS_ERROR_PASS 12

// A fault in irpass. Please report it.
#define IRPASS_ERROR_INTERNAL 13

// `None`. Given for an attribute of an operator, it stands for the default.
#define IRPASS_ATTR_NONE 0

// `integer`, which is 0 or 1.
#define IRPASS_ATTR_BOOL 1

// `integer`.
#define IRPASS_ATTR_INT 2

// `number`.
#define IRPASS_ATTR_FLOAT 3

// `string`. A data type is its name.
#define IRPASS_ATTR_STRING 4

// `count` of `integers`. irpass gives every list of integers in this form, the empty one too.
#define IRPASS_ATTR_INTS 5

// `count` of `items`, whose names are not used.
#define IRPASS_ATTR_LIST 6

// `string` is a symbolic size as text has it, such as `batch * seq`. A list that holds one is an `IRPASS_ATTR_LIST`.
#define IRPASS_ATTR_SIZE 7

// `count` bytes at `string`, with no NUL after them. An attribute of this kind takes a string too.
#define IRPASS_ATTR_BYTES 8

// One byte. irpass takes any but 0 as true, and gives 0 or 1.
#define IRPASS_BOOL 67590

#define IRPASS_INT8 67584

#define IRPASS_INT16 69632

#define IRPASS_INT32 73728

#define IRPASS_INT64 81920

#define IRPASS_UINT8 67585

#define IRPASS_UINT16 69633

#define IRPASS_UINT32 73729

#define IRPASS_UINT64 81921

#define IRPASS_FLOAT16 69634

#define IRPASS_BFLOAT16 69636

#define IRPASS_FLOAT32 73730

#define IRPASS_FLOAT64 81922

// It has a data type and dimensions.
#define IRPASS_TYPE_TENSOR 1

// Its children are the fields.
#define IRPASS_TYPE_TUPLE 2

// Its children are the parameters and then the result. It may have type parameters.
#define IRPASS_TYPE_FUNCTION 3

// An algebraic data type. It has a name, and its children are the type arguments.
#define IRPASS_TYPE_DATA 4

// A reference. Its child is the content.
#define IRPASS_TYPE_REF 5

// A type parameter of a generic function or data type. It has a name.
#define IRPASS_TYPE_VAR 6

// By the ending of the path, in any case: `.onnx`, `.dot`, and otherwise Relay text. In reading, an ONNX model is also
// known by its content.
#define IRPASS_FORMAT_AUTO 0

// Relay text, written with graph bindings: `%0 = e;`.
#define IRPASS_FORMAT_RELAY 1

// Relay text, written with `let`.
#define IRPASS_FORMAT_RELAY_LET 2

// An ONNX model.
#define IRPASS_FORMAT_ONNX 3

// A picture for Graphviz, which cannot be read again.
#define IRPASS_FORMAT_DOT 4

// As `IRPASS_FORMAT_RELAY`, with a comment that gives the places that each expression came from.
#define IRPASS_FORMAT_RELAY_PLACES 5

// As `IRPASS_FORMAT_RELAY_LET`, with those comments.
#define IRPASS_FORMAT_RELAY_LET_PLACES 6

// A parameter of a function, or a variable that a `match` arm binds.
#define IRPASS_NODE_PARAM 1

// The local function in whose body this stands, by which it calls itself.
#define IRPASS_NODE_RECUR 2

// The tensor `constant`.
#define IRPASS_NODE_CONSTANT 3

// The global function `symbol`.
#define IRPASS_NODE_GLOBAL 4

// A call of the operator `symbol`, with a value for each of its `attrs`.
#define IRPASS_NODE_OP 5

// A tuple of the operands.
#define IRPASS_NODE_TUPLE 6

// The field number `field` of its operand.
#define IRPASS_NODE_FIELD 7

// A call of the first operand on the others.
#define IRPASS_NODE_CALL 8

// A local function, with `attrs` and one region. Its body reads the values around it directly.
#define IRPASS_NODE_FUNCTION 9

// The operand is the condition, and the regions are the two branches.
#define IRPASS_NODE_IF 10

// A value that the constructor `symbol` makes of the operands.
#define IRPASS_NODE_CONSTRUCT 11

// The operand is taken apart, and each region is an arm.
#define IRPASS_NODE_MATCH 12

// A new reference that holds the operand.
#define IRPASS_NODE_REF_NEW 13

// What the operand holds now.
#define IRPASS_NODE_REF_READ 14

// Puts the second operand into the first.
#define IRPASS_NODE_REF_WRITE 15

// `_`
#define IRPASS_CASE_WILDCARD 0

// A variable. These, depth first, are the parameters of the arm.
#define IRPASS_CASE_BIND 1

// `constructor(fields...)`
#define IRPASS_CASE_CONSTRUCTOR 2

// `(fields...)`
#define IRPASS_CASE_TUPLE 3

// `..`: more may follow those that are given.
#define IRPASS_PATTERN_OPEN 1

// `f?(P, ...)`: the call, or else just its first operand.
#define IRPASS_PATTERN_OPTIONAL 2

// The match is not taken. A smaller one may be.
#define IRPASS_ESCAPE_STOP 0

// It is a further result of the function.
#define IRPASS_ESCAPE_RESULT 1

// It is computed both inside and outside.
#define IRPASS_ESCAPE_DUPLICATE 2

// It is not tried on what it has built, nor on what other rules make of that.
#define IRPASS_RULE_ONCE 1

// Its replacement may have another type, where the users accept that and every function keeps its result type.
#define IRPASS_RULE_RETYPE 2

// No counterexample was found, which is no proof.
#define IRPASS_OUTCOME_HELD 0

// There is a counterexample.
#define IRPASS_OUTCOME_REFUTED 1

// The rule applied to no program whose results could be compared.
#define IRPASS_OUTCOME_UNTESTED 2

// A node of the model.
#define IRPASS_ORIGIN_NODE 0

// An input or a weight of the model, or the result of a node that has no name.
#define IRPASS_ORIGIN_VALUE 1

// A place in a text.
#define IRPASS_ORIGIN_PLACE 2

// In the arena.
#define IRPASS_BUFFER_ARENA 0

// It is an input.
#define IRPASS_BUFFER_INPUT 1

// It is a result.
#define IRPASS_BUFFER_RESULT 2

// It is a constant, perhaps packed.
#define IRPASS_BUFFER_CONSTANT 3

// In the memory of a result that is not yet written, or between two blocks of a program with control flow. Never in a
// plan as written.
#define IRPASS_BUFFER_ELSEWHERE 4

// `v = momentum * v + g + weight_decay * w`, then `w -= learning_rate * v`.
#define IRPASS_OPTIMIZER_SGD 0

// Adam with bias correction. Its weight decay is decoupled from the gradient, as in AdamW.
#define IRPASS_OPTIMIZER_ADAM 1

// The same, under the name that it has in PyTorch.
#define IRPASS_OPTIMIZER_ADAMW 2

// An elementwise or broadcasting operator knows nothing of axes, unless an attribute is named `shape` or ends in `axis`.
// Any other runs only in the order that it was written for.
#define IRPASS_AXES_BY_CLASS 0

// It works on each line of its first operand along the integer attribute `axis` alone, and its result has the same
// rank. Other operands are scalars, or vectors along that axis.
#define IRPASS_AXES_ALONG 1

// It reduces its first operand as `sum` does, by the attributes `axis`, `keepdims` and `exclude`.
#define IRPASS_AXES_REDUCED 2

// All operands and the result are images in the string attribute `layout`, and it works on each sample alone.
#define IRPASS_AXES_IMAGES 3

// The first operand and the result are images in `data_layout`, the second is a kernel in `kernel_layout`, and it works
// on each sample alone.
#define IRPASS_AXES_CONVOLUTION 4

// It needs `float32`, and its results are taken to be of ordinary size.
#define IRPASS_PRECISION_WIDE 0

// Where the time goes: it is narrowed unless an operand needs the range of `float32`.
#define IRPASS_PRECISION_MATMUL 1

// It only moves elements, and is narrowed between two matmuls.
#define IRPASS_PRECISION_MOVES 2

// Its results are elements of its operands, but it stays wide.
#define IRPASS_PRECISION_PICKS 3

// Its results are about as large as its operands, and it is narrowed between two matmuls.
#define IRPASS_PRECISION_FOLLOWS 4

// Likewise, with results between -1 and 1.
#define IRPASS_PRECISION_SATURATES 5

// It multiplies, and is narrowed between two matmuls where an operand lies between -1 and 1.
#define IRPASS_PRECISION_MULTIPLIES 6

// It divides its first operand by its second, and stays wide.
#define IRPASS_PRECISION_DIVIDES 7

// It sums in `float32`, to results as large as its operands.
#define IRPASS_PRECISION_AVERAGES 8

// Its results can be far larger than its operands, so their users stay wide too.
#define IRPASS_PRECISION_GROWS 9

// Nothing is promised.
#define IRPASS_CLASS_OPAQUE 0

// Each element comes from the elements at the same index, and from nothing else.
#define IRPASS_CLASS_ELEMENTWISE 1

// Likewise, after the operands are broadcast.
#define IRPASS_CLASS_BROADCAST 2

// Each element is one element of an operand.
#define IRPASS_CLASS_INJECTIVE 3

// It folds axes away.
#define IRPASS_CLASS_REDUCTION 4

// A matmul, a convolution or a pool, which elementwise work can follow in one kernel.
#define IRPASS_CLASS_CONTRACTION 5

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// ==== Errors and strings =============================================================================================

// Makes an error for a callback to return, which hands it over to irpass. The call that ran the callback then fails
// with this code, and with a message that ends in this one. A code that irpass does not know is
// `IRPASS_ERROR_CALLBACK`. The result is never NULL.
struct irpass_error *irpass_error_new(irpass_code code, const char *message);

// Frees an error.
void irpass_error_free(struct irpass_error *error);

// The code; `IRPASS_OK` for NULL.
irpass_code irpass_error_code(const struct irpass_error *error);

// All that a user should see: the place, the message and the source line, of this error and of those that were found
// with it. Borrowed from the error.
const char *irpass_error_text(const struct irpass_error *error);

// The message alone. Borrowed from the error.
const char *irpass_error_message(const struct irpass_error *error);

// The name of the text that the error is about, or NULL. Borrowed from the error.
const char *irpass_error_file(const struct irpass_error *error);

// The line, from 1; 0 where the error has no place.
uint32_t irpass_error_line(const struct irpass_error *error);

// The column in characters, from 1; 0 where the error has no place.
uint32_t irpass_error_column(const struct irpass_error *error);

// One of the other errors that were found in the same go, or NULL past the last. Borrowed from the error.
const struct irpass_error *irpass_error_other(const struct irpass_error *error, size_t index);

// Frees a string that a call gave as `char *`. Its length must not have been changed.
void irpass_string_free(char *string);

// ==== Warnings =======================================================================================================

// Sets where the warnings of this thread's calls go. A thread starts with no handler, and NULL is none. Unless it is
// NULL, `previous` gets the handler before this one: a library that shares its threads with other users of irpass puts
// that back before it returns.
void irpass_set_warning_handler(const struct irpass_warning_handler *handler, struct irpass_warning_handler *previous);

// ==== Cancellation ===================================================================================================

// Makes a flag that is not set. The caller owns it.
struct irpass_error *irpass_cancel_new(struct irpass_cancel **out);

// Makes a flag that also counts as set while `poll` says so: for a deadline or a signal, without a second thread.
// `destroy`, which may be NULL, gets `user` when the flag is freed, or when this call fails. The caller owns the flag.
struct irpass_error *irpass_cancel_new_polling(irpass_cancel_poll poll,
                                               void *user,
                                               irpass_destructor destroy,
                                               struct irpass_cancel **out);

// Frees a flag.
void irpass_cancel_free(struct irpass_cancel *cancel);

// Sets the flag, so that the calls which watch it soon fail with `IRPASS_ERROR_CANCELLED`, or clears it for another use.
void irpass_cancel_set(struct irpass_cancel *cancel,
                       bool cancelled);

// Whether the flag is set, for a long pass or kernel of the host's to ask.
bool irpass_cancel_is_set(const struct irpass_cancel *cancel);

// ==== Attributes =====================================================================================================

// The attribute of that name among `attrs`, or NULL.
const struct irpass_attr *irpass_attr_find(const struct irpass_attr *attrs, size_t count, const char *name);

// ==== Tensors ========================================================================================================

// The name of a data type in text, such as `float32`, or NULL. The string is static.
const char *irpass_dtype_name(irpass_dtype dtype);

// The data type of that name, as an attribute gives it, or 0.
irpass_dtype irpass_dtype_find(const char *name);

// Makes a tensor with a copy of the elements at `data`, or of zeros where `data` is NULL. The caller owns it.
struct irpass_error *irpass_tensor_new(irpass_dtype dtype,
                                       const int64_t *shape,
                                       size_t rank,
                                       const void *data,
                                       struct irpass_tensor **out);

// Makes a tensor over the caller's memory, without a copy. `data` is aligned to the size of an element, and stays valid
// until `destroy(user)` is called: when the tensor, and all that it went into, has been freed. The caller owns the
// tensor, and may change the elements between runs.
struct irpass_error *irpass_tensor_wrap(irpass_dtype dtype,
                                        const int64_t *shape,
                                        size_t rank,
                                        void *data,
                                        void *user,
                                        irpass_destructor destroy,
                                        struct irpass_tensor **out);

// Another handle to the same elements, which the caller owns.
struct irpass_error *irpass_tensor_share(const struct irpass_tensor *tensor, struct irpass_tensor **out);

// Hands the elements over for good: the caller promises that nobody writes them again, through any handle or pointer.
// Modules then share them, where they copy those of any other tensor, and irpass refuses them as an output or a weight.
struct irpass_error *irpass_tensor_freeze(struct irpass_tensor *tensor);

// Whether `irpass_tensor_freeze` was called on a handle to these elements.
bool irpass_tensor_is_frozen(const struct irpass_tensor *tensor);

// Frees a handle. The elements last until the last handle, module and executable that has them is freed.
void irpass_tensor_free(struct irpass_tensor *tensor);

// The type of the elements.
irpass_dtype irpass_tensor_dtype(const struct irpass_tensor *tensor);

// The number of dimensions.
size_t irpass_tensor_rank(const struct irpass_tensor *tensor);

// The size of each dimension; NULL for a scalar. Borrowed from the tensor.
const int64_t *irpass_tensor_shape(const struct irpass_tensor *tensor);

// The bytes that the elements take.
size_t irpass_tensor_byte_size(const struct irpass_tensor *tensor);

// The elements, borrowed from the tensor. The caller may write them, except while a call reads them, where the tensor
// is frozen, or where it came from a read-only DLPack tensor. The `constant` of a node first gets a copy of its own, so
// that the module stays as it is; without memory for that, the result is NULL.
void *irpass_tensor_data(const struct irpass_tensor *tensor);

// The elements, to read. Borrowed from the tensor. It copies only a weight that came with a loaded model and has since
// become a constant; without memory for that, the result is NULL.
const void *irpass_tensor_const_data(const struct irpass_tensor *tensor);

// The type and the first few elements, for people. The caller owns the string.
struct irpass_error *irpass_tensor_print(const struct irpass_tensor *tensor, char **out);

// ==== DLPack =========================================================================================================

// Makes a tensor over a DLPack tensor's memory, without a copy. That one must be of DLPack 1.x, on the CPU, dense,
// row-major and aligned to the size of an element. irpass takes `managed` over, and calls its deleter when nothing
// needs the elements any more, or before it returns an error. The caller owns the new tensor.
struct irpass_error *irpass_tensor_from_dlpack(struct DLManagedTensorVersioned *managed, struct irpass_tensor **out);

// Makes a DLPack tensor over the same elements, without a copy. The caller owns it and ends it with its deleter, on any
// thread, before or after freeing `tensor`. It is marked read-only where `tensor` is frozen or came from such a one.
struct irpass_error *irpass_tensor_to_dlpack(const struct irpass_tensor *tensor, struct DLManagedTensorVersioned **out);

// As `irpass_tensor_from_dlpack`, for the struct from before DLPack 1.0, such as TVM 0.19 gives.
struct irpass_error *irpass_tensor_from_dlpack_unversioned(struct DLManagedTensor *managed, struct irpass_tensor **out);

// As `irpass_tensor_to_dlpack`, for the struct from before DLPack 1.0. That cannot say that it is read-only, so a tensor
// which is gives a copy.
struct irpass_error *irpass_tensor_to_dlpack_unversioned(const struct irpass_tensor *tensor,
                                                         struct DLManagedTensor **out);

// ==== Named tensors and tensor files =================================================================================

// Makes an empty map, which the caller owns.
struct irpass_error *irpass_tensor_map_new(struct irpass_tensor_map **out);

// Frees a map.
void irpass_tensor_map_free(struct irpass_tensor_map *map);

// Adds a tensor, or replaces the one of that name. The map shares its elements, and the caller keeps its handle.
struct irpass_error *irpass_tensor_map_set(struct irpass_tensor_map *map,
                                           const char *name,
                                           const struct irpass_tensor *tensor);

// Adds the tensors of a `.safetensors`, `.npz`, `.npy`, `.params` or ONNX `.pb` file, or of the shards that an index
// names. The content tells the format. A tensor with no name is called after its file. A warning tells of any that
// replaces another, or is left out for its data type. A failure leaves the map as it was.
struct irpass_error *irpass_tensor_map_load(struct irpass_tensor_map *map, const char *path);

// As `irpass_tensor_map_load`, from a file's content in memory, which is copied.
struct irpass_error *irpass_tensor_map_read(struct irpass_tensor_map *map, const void *data, size_t size);

// Writes a file in the format that its ending names. A failure leaves an old file whole.
struct irpass_error *irpass_tensor_map_save(const struct irpass_tensor_map *map, const char *path);

// The number of tensors.
size_t irpass_tensor_map_count(const struct irpass_tensor_map *map);

// The name of a tensor, or NULL past the last. Borrowed from the map.
const char *irpass_tensor_map_name(const struct irpass_tensor_map *map, size_t index);

// The tensor of that name, or NULL. Borrowed from the map, until it is replaced.
const struct irpass_tensor *irpass_tensor_map_get(const struct irpass_tensor_map *map, const char *name);

// ==== Types ==========================================================================================================

// Reads a type from text, such as `Tensor[(batch, 4), float32]`. It may name the data types of `scope`, which may be
// NULL. The caller owns the type.
struct irpass_error *irpass_type_parse(const char *text, const struct irpass_module *scope, struct irpass_type **out);

// Makes a tensor type, which the caller owns. A size is not negative, or else `IRPASS_DIM_OPEN`. `names` is NULL, or
// has an entry for each dimension: the name of a dynamic one, an expression spelled as `irpass_type_dim_name` gives it,
// or NULL.
struct irpass_error *irpass_type_new_tensor(irpass_dtype dtype,
                                            const int64_t *shape,
                                            const char *const *names,
                                            size_t rank,
                                            struct irpass_type **out);

// Makes a tuple type, which the caller owns.
struct irpass_error *irpass_type_new_tuple(const struct irpass_type *const *fields,
                                           size_t count,
                                           struct irpass_type **out);

// Makes a function type, which the caller owns. It is generic where it has `type_params`.
struct irpass_error *irpass_type_new_function(const char *const *type_params,
                                              size_t type_param_count,
                                              const struct irpass_type *const *params,
                                              size_t param_count,
                                              const struct irpass_type *result,
                                              struct irpass_type **out);

// Makes the type `name[args...]` of a data type's values, which the caller owns.
struct irpass_error *irpass_type_new_data(const char *name,
                                          const struct irpass_type *const *args,
                                          size_t count,
                                          struct irpass_type **out);

// Makes a reference type, which the caller owns.
struct irpass_error *irpass_type_new_ref(const struct irpass_type *content, struct irpass_type **out);

// Makes a use of the type parameter `name`, which the caller owns.
struct irpass_error *irpass_type_new_var(const char *name, struct irpass_type **out);

// Another handle to the same type, which the caller owns.
struct irpass_error *irpass_type_share(const struct irpass_type *type, struct irpass_type **out);

// Frees a handle.
void irpass_type_free(struct irpass_type *type);

// The type as text. The caller owns the string.
struct irpass_error *irpass_type_print(const struct irpass_type *type, char **out);

// Whether two types are spelt the same, so that `?` equals `?`.
bool irpass_type_equal(const struct irpass_type *a, const struct irpass_type *b);

// Whether values of two types have the same shapes in every run, which is what a rewrite must ask. Two `?` never do.
bool irpass_type_provably_equal(const struct irpass_type *a, const struct irpass_type *b);

// The form of a type.
irpass_type_kind irpass_type_get_kind(const struct irpass_type *type);

// The data type of a tensor type; 0 for any other.
irpass_dtype irpass_type_dtype(const struct irpass_type *type);

// The rank of a tensor type; 0 for any other.
size_t irpass_type_rank(const struct irpass_type *type);

// The size of a dimension, or `IRPASS_DIM_OPEN`; 0 where there is no such dimension.
int64_t irpass_type_dim(const struct irpass_type *type, size_t axis);

// The name of a dimension, the spelling of its expression, or NULL. The string is static.
const char *irpass_type_dim_name(const struct irpass_type *type, size_t axis);

// The name of a data type or a type parameter, or NULL. The string is static.
const char *irpass_type_name(const struct irpass_type *type);

// The number of types directly inside this one.
size_t irpass_type_child_count(const struct irpass_type *type);

// A type directly inside this one, or NULL past the last. Borrowed from the type.
const struct irpass_type *irpass_type_child(const struct irpass_type *type, size_t index);

// The name of a type parameter of a function type, or NULL past the last. The string is static.
const char *irpass_type_type_param(const struct irpass_type *type, size_t index);

// ==== Modules ========================================================================================================

// Another handle to the same module, which the caller owns. Its expressions are its own.
struct irpass_error *irpass_module_share(const struct irpass_module *module, struct irpass_module **out);

// Frees a handle, and ends all that was borrowed from it. Modules and executables that were made from it live on.
void irpass_module_free(struct irpass_module *module);

// Makes a module in which the parameters that `params` names are constants, in the global `name`, by default `main`. They
// are copies of the tensors, but for the frozen ones. The caller owns the module.
struct irpass_error *irpass_module_bind_params(const struct irpass_module *module,
                                               const char *name,
                                               const struct irpass_tensor_map *params,
                                               struct irpass_module **out);

// Makes a module in which parameters of the global `name`, by default `main`, have these shapes in place of dynamic ones. The
// caller owns it.
struct irpass_error *irpass_module_fix_shapes(const struct irpass_module *module,
                                              const char *name,
                                              const struct irpass_param_shape *shapes,
                                              size_t count,
                                              struct irpass_module **out);

// Compares two modules up to the names of locals and the form of bindings. `out` is NULL where they are equal, and
// otherwise says where they first differ, in a string that the caller owns.
struct irpass_error *irpass_module_difference(const struct irpass_module *a, const struct irpass_module *b, char **out);

// The number of global functions.
size_t irpass_module_function_count(const struct irpass_module *module);

// A global function, in the order of definition, or NULL past the last. Borrowed from the module.
const struct irpass_function *irpass_module_function(const struct irpass_module *module, size_t index);

// The global function of that name, without `@`, or NULL. Borrowed from the module.
const struct irpass_function *irpass_module_find_function(const struct irpass_module *module, const char *name);

// A data type, in the order of definition, or NULL past the last. Borrowed from the module.
const struct irpass_data_type *irpass_module_data_type(const struct irpass_module *module, size_t index);

// ==== Reading and writing modules ====================================================================================

// Reads Relay text and infers its types. The caller owns the module.
struct irpass_error *irpass_module_parse(const char *text, struct irpass_module **out);

// Reads a file of Relay text or an ONNX model. The caller owns the module.
struct irpass_error *irpass_module_load(const char *path,
                                        const struct irpass_load_options *options,
                                        struct irpass_module **out);

// As `irpass_module_load`, from a file's content in memory, which is not needed after the call.
struct irpass_error *irpass_module_read(const void *data,
                                        size_t size,
                                        const struct irpass_load_options *options,
                                        struct irpass_module **out);

// The module in one of the formats that are text. The caller owns the string.
struct irpass_error *irpass_module_print(const struct irpass_module *module, irpass_format format, char **out);

// Gives the module to `write` piece by piece, so that a large one is never in memory twice.
struct irpass_error *irpass_module_write(const struct irpass_module *module,
                                         irpass_format format,
                                         irpass_writer write,
                                         void *user);

// Writes the module to a file. A failure leaves an old file whole. The ending may not be a tensor file's.
struct irpass_error *irpass_module_save(const struct irpass_module *module, const char *path, irpass_format format);

// ==== Saving several files together ==================================================================================

// Writes files that belong together, such as a model and its weights. No old file is replaced until all the new ones
// are whole, so a failure leaves every one as it was.
struct irpass_error *irpass_save_files(const struct irpass_file *files, size_t count);

// ==== Sharing an ONNX model with another runtime =====================================================================

// Splits a model in memory, which is not needed after the call. The caller owns the result. No path leaves a part and
// comes back to it, and a part needs only earlier ones. All that passes in and out of a part is a tensor of known rank, so
// a node is left too where it reads an output of another left node for which the model declares none. So is one that
// irpass could read only for some of the sizes that it may get.
struct irpass_error *irpass_onnx_split_new(const void *data,
                                           size_t size,
                                           const struct irpass_onnx_split_options *options,
                                           struct irpass_onnx_split **out);

// Frees a split. The modules that were taken from it live on.
void irpass_onnx_split_free(struct irpass_onnx_split *split);

// One of the parts, or NULL past the last. Borrowed from the split.
const struct irpass_onnx_part *irpass_onnx_split_part(const struct irpass_onnx_split *split, size_t index);

// The module of a part, which the caller owns. Its parameters and outputs have the names of the model's values.
struct irpass_error *irpass_onnx_split_module(const struct irpass_onnx_split *split,
                                              size_t index,
                                              struct irpass_module **out);

// One of the nodes that are in no part, or NULL past the last. Borrowed from the split.
const struct irpass_onnx_left_node *irpass_onnx_split_left_node(const struct irpass_onnx_split *split, size_t index);

// ==== Functions and expressions ======================================================================================

// The name, type, attributes and body of a module's function; NULL for one that is being built. Borrowed from it.
const struct irpass_global *irpass_function_global(const struct irpass_function *function);

// The number of expressions.
size_t irpass_function_expr_count(const struct irpass_function *function);

// An expression by position, or none past the last. The order is topological: operands come before their users, and
// the inside of a branch or local function before the expression that owns it.
struct irpass_expr irpass_function_expr(const struct irpass_function *function, size_t index);

// The one parameter or `let` of that name, without `%`; or else the value of the model, or the result of its node.
struct irpass_error *irpass_function_find_expr(const struct irpass_function *function,
                                               const char *name,
                                               struct irpass_expr *out);

// All there is to know of an expression. Borrowed from the function.
struct irpass_error *irpass_expr_node(const struct irpass_function *function,
                                      struct irpass_expr expr,
                                      const struct irpass_node **out);

// The type of an expression, or NULL where it is not one of this function. Borrowed from the function.
const struct irpass_type *irpass_expr_type(const struct irpass_function *function, struct irpass_expr expr);

// The name of the operator that an expression calls, or NULL for any other expression. The string is static.
const char *irpass_expr_op(const struct irpass_function *function, struct irpass_expr expr);

// The expressions that use this one, in order, in the function of a module, a predicate or a rewriter. One that uses it
// twice stands twice, and the owner of a region uses that region's result. The array is borrowed from the function. In a
// rewrite, the users that it has yet to reach have another `owner`: they can be looked at, but not built upon.
struct irpass_error *irpass_expr_users(const struct irpass_function *function,
                                       struct irpass_expr expr,
                                       const struct irpass_expr **users,
                                       size_t *count);

// The nearest expression through which every path from a parameter to this one passes, or none, in a module's function.
struct irpass_error *irpass_expr_dominator(const struct irpass_function *function,
                                           struct irpass_expr expr,
                                           struct irpass_expr *out);

// The nearest expression through which every path from this one to the result passes, or none, in a module's function.
struct irpass_error *irpass_expr_post_dominator(const struct irpass_function *function,
                                                struct irpass_expr expr,
                                                struct irpass_expr *out);

// ==== Builders =======================================================================================================

// Makes a builder, which the caller owns. It starts with the functions and data types of `base`, which may be NULL.
struct irpass_error *irpass_builder_new(const struct irpass_module *base, struct irpass_builder **out);

// Frees a builder. One that was given to a callback is left alone.
void irpass_builder_free(struct irpass_builder *builder);

// The first error, or NULL. Borrowed from the builder, until `irpass_builder_take_error`.
const struct irpass_error *irpass_builder_error(const struct irpass_builder *builder);

// Hands the first error, or NULL, to the caller, and lets building go on. A call that failed to build a value has added
// nothing. After one that failed to open or close a block, the global cannot be defined: use `irpass_build_discard`.
struct irpass_error *irpass_builder_take_error(struct irpass_builder *builder);

// As `irpass_type_parse`, with the data types that the builder has so far.
struct irpass_error *irpass_builder_parse_type(const struct irpass_builder *builder,
                                               const char *text,
                                               struct irpass_type **out);

// The function that is being built, in which to look at its expressions. Borrowed from the builder, until
// `irpass_build_define` or `irpass_build_discard`.
const struct irpass_function *irpass_builder_function(const struct irpass_builder *builder);

// Gives the module of all that has been defined, which the caller owns, or else the builder's first error. The builder
// can go on, and must still be freed.
struct irpass_error *irpass_builder_finish(const struct irpass_builder *builder, struct irpass_module **out);

// ==== Building globals and data types ================================================================================

// Makes all that was built since the last such call the global `name`, without `@`, in place of any of that name. Its
// expressions are stale afterwards. `signature` may be NULL.
void irpass_build_define(struct irpass_builder *builder,
                         const char *name,
                         struct irpass_expr result,
                         const struct irpass_signature *signature);

// Forgets all that was built since the last `irpass_build_define`, open blocks included. Its expressions are stale
// afterwards. Take any error first.
void irpass_build_discard(struct irpass_builder *builder);

// Makes `function`, of any module, the global `name`, in place of any of that name. The globals and data types that it
// names, its own old name included, are then the builder's: `irpass_builder_finish` checks that they exist and fit.
void irpass_build_import(struct irpass_builder *builder, const char *name, const struct irpass_function *function);

// Removes the global `name`. By the end, no function may name it.
void irpass_build_remove(struct irpass_builder *builder, const char *name);

// Adds a data type, which is copied. Adding the same one again changes nothing.
void irpass_build_data_type(struct irpass_builder *builder, const struct irpass_data_type *data_type);

// Adds Relay's prelude: `List`, `Option`, `Tree` and their functions. Adding it again changes nothing.
void irpass_build_prelude(struct irpass_builder *builder);

// ==== Building expressions ===========================================================================================

// Adds a parameter to the function that is being built: the innermost open local one, or else the global. `name` has no
// `%`, and may be NULL. A rewriter that has opened none adds it to the global.
struct irpass_expr irpass_build_param(struct irpass_builder *builder, const char *name, const struct irpass_type *type);

// A constant, with a copy of the tensor's elements unless they are frozen. The caller keeps its handle.
struct irpass_expr irpass_build_constant(struct irpass_builder *builder, const struct irpass_tensor *tensor);

// A scalar constant. An integer type must be able to hold `value` exactly, and that must be less than 2^53 in size, since
// a larger one may have been rounded on its way here.
struct irpass_expr irpass_build_scalar(struct irpass_builder *builder,
                                       irpass_dtype dtype,
                                       double value);

// A call of the operator `name`. An attribute that is left out has its default.
struct irpass_expr irpass_build_op(struct irpass_builder *builder,
                                   const char *name,
                                   const struct irpass_expr *operands,
                                   size_t operand_count,
                                   const struct irpass_attr *attrs,
                                   size_t attr_count);

// A tuple.
struct irpass_expr irpass_build_tuple(struct irpass_builder *builder, const struct irpass_expr *fields, size_t count);

// A field of a tuple.
struct irpass_expr irpass_build_field(struct irpass_builder *builder, struct irpass_expr tuple, size_t index);

// The global function `name`, without `@`. `type` may be NULL for one that is defined already. For one that is not, as
// in a recursion, it is the type that the function will have; for a generic one, it may be an instance.
struct irpass_expr irpass_build_global(struct irpass_builder *builder,
                                       const char *name,
                                       const struct irpass_type *type);

// A call of a function. `type` is NULL, or the type of the result where the arguments do not tell it to a generic callee.
struct irpass_expr irpass_build_call(struct irpass_builder *builder,
                                     struct irpass_expr callee,
                                     const struct irpass_expr *args,
                                     size_t count,
                                     const struct irpass_type *type);

// A value of a data type. `type` is NULL, or the value's type where the fields do not tell it, as for `Nil`.
struct irpass_expr irpass_build_construct(struct irpass_builder *builder,
                                          const char *constructor,
                                          const struct irpass_expr *fields,
                                          size_t count,
                                          const struct irpass_type *type);

// A new reference that holds `value`. `content` is NULL, or the type of all that it may hold, where that is wider.
struct irpass_expr irpass_build_ref_new(struct irpass_builder *builder,
                                        struct irpass_expr value,
                                        const struct irpass_type *content);

// What a reference holds. Reads and writes run in the order in which they are built.
struct irpass_expr irpass_build_ref_read(struct irpass_builder *builder, struct irpass_expr reference);

// Puts `value` into a reference, and gives `()`.
struct irpass_expr irpass_build_ref_write(struct irpass_builder *builder,
                                          struct irpass_expr reference,
                                          struct irpass_expr value);

// An expression like `model` of `function`, with the same operator and attributes, on other operands. The model may be
// of any function, and of any kind but a variable and those that have regions.
struct irpass_expr irpass_build_like(struct irpass_builder *builder,
                                     const struct irpass_function *function,
                                     struct irpass_expr model,
                                     const struct irpass_expr *operands,
                                     size_t operand_count);

// Gives an expression the name, without `%`, that printing prefers for it.
void irpass_build_name(struct irpass_builder *builder, struct irpass_expr expr, const char *name);

// Says where in the host's own source the expressions that follow come from, for errors when they are built and when
// they run. Line 0 is nowhere. NULL for `file` keeps the last that was given.
void irpass_build_place(struct irpass_builder *builder, const char *file, uint32_t line, uint32_t column);

// ==== Building branches and local functions ==========================================================================

// Opens a local function. Its parameters and body follow, and may use the values around it.
void irpass_build_begin_function(struct irpass_builder *builder);

// The local function that was just opened, so that it can call itself. It will have this type.
struct irpass_expr irpass_build_recur(struct irpass_builder *builder, const struct irpass_type *type);

// Closes a local function, and gives it. `signature` may be NULL.
struct irpass_expr irpass_build_end_function(struct irpass_builder *builder,
                                             struct irpass_expr result,
                                             const struct irpass_signature *signature);

// Opens the branch that runs where `condition`, a scalar `bool`, is true.
void irpass_build_begin_if(struct irpass_builder *builder, struct irpass_expr condition);

// Closes the first branch with its result, and opens the second.
void irpass_build_else(struct irpass_builder *builder, struct irpass_expr result);

// Closes the second branch with its result, and gives the `if`.
struct irpass_expr irpass_build_end_if(struct irpass_builder *builder, struct irpass_expr result);

// Opens a `match` that takes `value` apart. Its arms follow.
void irpass_build_begin_match(struct irpass_builder *builder, struct irpass_expr value);

// Opens an arm, and fills `bound` with the variables that its left side binds, of which there must be `bound_count`.
void irpass_build_begin_arm(struct irpass_builder *builder,
                            const struct irpass_case *left,
                            struct irpass_expr *bound,
                            size_t bound_count);

// Closes an arm with its result.
void irpass_build_end_arm(struct irpass_builder *builder, struct irpass_expr result);

// Closes a `match`, and gives it. Unless it is `partial`, its arms must cover every value.
struct irpass_expr irpass_build_end_match(struct irpass_builder *builder, bool partial);

// ==== Changing a module expression by expression =====================================================================

// Makes a module, which the caller owns, by building the global `name` again; with NULL, every global, callees first.
//
// `mutator` is asked once about each expression, however many use it, after its operands and before what is inside it.
// It may give an expression of another type, as long as the users accept it. For a function's parameter it may add any
// number of others with `irpass_build_param`, and give what stands for the old one; so no free variable is left. What
// ends up unused is dropped.
struct irpass_error *irpass_module_mutate(const struct irpass_module *module,
                                          const char *name,
                                          irpass_mutator mutator,
                                          void *user,
                                          struct irpass_module **out);

// Makes a module, which the caller owns, whose `@main` is the part of the global `name`, by default `main`, that
// computes `outputs` from `inputs`. The inputs become its parameters. Both are expressions of the function that `module`
// lends.
struct irpass_error *irpass_module_extract(const struct irpass_module *module,
                                           const char *name,
                                           const struct irpass_expr *inputs,
                                           size_t input_count,
                                           const struct irpass_expr *outputs,
                                           size_t output_count,
                                           struct irpass_module **out);

// ==== Patterns =======================================================================================================

// Reads a pattern, such as `nn.relu?(nn.conv2d(?x, const))`.
struct irpass_error *irpass_pattern_parse(const char *text, struct irpass_pattern **out);

// Gives the pattern's text, as a string that the caller owns.
struct irpass_error *irpass_pattern_print(const struct irpass_pattern *pattern, char **out);

// Gives another handle to the same pattern.
struct irpass_error *irpass_pattern_share(const struct irpass_pattern *pattern, struct irpass_pattern **out);

// Frees a pattern.
void irpass_pattern_free(struct irpass_pattern *pattern);

// `_`
struct irpass_error *irpass_pattern_any(struct irpass_pattern **out);

// `?name @ inner`, or `?name` where `inner` is NULL.
struct irpass_error *irpass_pattern_named(const char *name,
                                          const struct irpass_pattern *inner,
                                          struct irpass_pattern **out);

// `var("name")`, or `var` where `name` is NULL.
struct irpass_error *irpass_pattern_var(const char *name, struct irpass_pattern **out);

// `const(*number)`, or `const` where `number` is NULL.
struct irpass_error *irpass_pattern_const(const double *number, struct irpass_pattern **out);

// `@name`
struct irpass_error *irpass_pattern_global(const char *name, struct irpass_pattern **out);

// The operator `name`, as a callee.
struct irpass_error *irpass_pattern_op(const char *name, struct irpass_pattern **out);

// `#elementwise` and its like: any operator of a class, as a callee.
struct irpass_error *irpass_pattern_op_class(irpass_op_class op_class, struct irpass_pattern **out);

// The constructor `name` of a data type, as a callee.
struct irpass_error *irpass_pattern_constructor(const char *name, struct irpass_pattern **out);

// `callee(operands...)`
struct irpass_error *irpass_pattern_call(const struct irpass_pattern *callee,
                                         const struct irpass_pattern *const *operands,
                                         size_t count,
                                         irpass_pattern_flags flags,
                                         struct irpass_pattern **out);

// The same pattern, where the operation or the function that it is or calls has this attribute too.
struct irpass_error *irpass_pattern_with_attr(const struct irpass_pattern *pattern,
                                              const struct irpass_attr *attr,
                                              struct irpass_pattern **out);

// As `irpass_pattern_with_attr`, for a value that is written as in a pattern: `?strides`, `[?s, ?s]`.
struct irpass_error *irpass_pattern_with_attr_like(const struct irpass_pattern *pattern,
                                                   const char *name,
                                                   const char *value,
                                                   struct irpass_pattern **out);

// `inner: type`
struct irpass_error *irpass_pattern_with_type(const struct irpass_pattern *inner,
                                              const struct irpass_type *type,
                                              struct irpass_pattern **out);

// As `irpass_pattern_with_type`, for a type that is written as in a pattern: `?T`, `Tensor[(?n, 32), _]`.
struct irpass_error *irpass_pattern_with_type_like(const struct irpass_pattern *inner,
                                                   const char *type,
                                                   struct irpass_pattern **out);

// `inner`, where `predicate` accepts what it has matched. `destroy`, which may be NULL, gets `user` when the last pattern
// that holds it ends, or when this call fails.
struct irpass_error *irpass_pattern_where(const struct irpass_pattern *inner,
                                          irpass_predicate predicate,
                                          void *user,
                                          irpass_destructor destroy,
                                          struct irpass_pattern **out);

// `P | Q | ...`
struct irpass_error *irpass_pattern_either(const struct irpass_pattern *const *alternatives,
                                           size_t count,
                                           struct irpass_pattern **out);

// `P & Q & ...`: a root for each, at different expressions, tied by the names that they share.
struct irpass_error *irpass_pattern_roots(const struct irpass_pattern *const *roots,
                                          size_t count,
                                          struct irpass_pattern **out);

// `(fields...)`
struct irpass_error *irpass_pattern_tuple(const struct irpass_pattern *const *fields,
                                          size_t count,
                                          irpass_pattern_flags flags,
                                          struct irpass_pattern **out);

// `tuple.index`, or `tuple._` where `index` is negative.
struct irpass_error *irpass_pattern_field(const struct irpass_pattern *tuple,
                                          int32_t index,
                                          struct irpass_pattern **out);

// `fn(params...) { body }`
struct irpass_error *irpass_pattern_function(const struct irpass_pattern *const *params,
                                             size_t count,
                                             irpass_pattern_flags flags,
                                             const struct irpass_pattern *body,
                                             struct irpass_pattern **out);

// `if (condition) { then } else { otherwise }`
struct irpass_error *irpass_pattern_if(const struct irpass_pattern *condition,
                                       const struct irpass_pattern *then,
                                       const struct irpass_pattern *otherwise,
                                       struct irpass_pattern **out);

// `dominates(parent, path, child)`
struct irpass_error *irpass_pattern_dominates(const struct irpass_pattern *parent,
                                              const struct irpass_pattern *path,
                                              const struct irpass_pattern *child,
                                              struct irpass_pattern **out);

// ==== Matching =======================================================================================================

// Looks everywhere in the module, branches and local functions included, and gives the first match at each root, in the
// order of the program. The caller owns the list.
struct irpass_error *irpass_module_match(const struct irpass_module *module,
                                         const struct irpass_pattern *pattern,
                                         const struct irpass_match_options *options,
                                         struct irpass_matches **out);

// Looks at `expr` alone, and gives a list, which the caller owns, of one match or none. `function` may be a builder's.
// `scope` may be NULL; it lets the pattern see the bodies and attributes of globals.
struct irpass_error *irpass_expr_match(const struct irpass_function *function,
                                       struct irpass_expr expr,
                                       const struct irpass_pattern *pattern,
                                       const struct irpass_module *scope,
                                       struct irpass_matches **out);

// Says for the nearest misses which sub-pattern failed at which expression, and why, as a string that the caller owns. It
// is empty where there is nothing to explain.
struct irpass_error *irpass_module_explain(const struct irpass_module *module,
                                           const struct irpass_pattern *pattern,
                                           const struct irpass_match_options *options,
                                           char **out);

// The number of matches.
size_t irpass_matches_count(const struct irpass_matches *matches);

// A match by position, or NULL past the last. Borrowed from the list.
const struct irpass_match *irpass_matches_get(const struct irpass_matches *matches, size_t index);

// Describes the result of `irpass_module_match` for people, as a string that the caller owns.
struct irpass_error *irpass_matches_print(const struct irpass_matches *matches, char **out);

// Frees a list of matches.
void irpass_matches_free(struct irpass_matches *matches);

// What `name`, without `?`, stands for; NULL where this match does not bind it. Borrowed from the match.
const struct irpass_binding *irpass_match_binding(const struct irpass_match *matched, const char *name);

// The expression that `name` stands for, or none.
struct irpass_expr irpass_match_expr(const struct irpass_match *matched, const char *name);

// ==== Rewriting, partitioning and offloading =========================================================================

// Makes an empty set, which the caller owns.
struct irpass_error *irpass_rules_new(struct irpass_rules **out);

// Makes a set, which the caller owns, from the text of a rules file.
struct irpass_error *irpass_rules_parse(const char *text, struct irpass_rules **out);

// Makes a set, which the caller owns, from a rules file.
struct irpass_error *irpass_rules_load(const char *path, struct irpass_rules **out);

// Frees a set of rules.
void irpass_rules_free(struct irpass_rules *rules);

// Adds `pattern name = pattern;`. Several may have one name.
struct irpass_error *irpass_rules_add_pattern(struct irpass_rules *rules,
                                              const char *name,
                                              const struct irpass_pattern *pattern);

// Adds `rule name = pattern => replacement;`, where `replacement` is a Relay expression over the pattern's names.
struct irpass_error *irpass_rules_add_rule(struct irpass_rules *rules,
                                           const char *name,
                                           const struct irpass_pattern *pattern,
                                           const char *replacement);

// Adds a rule whose replacement `rewriter` builds. Where it declines, it is offered the other ways in which the pattern
// matches there. `destroy`, which may be NULL, gets `user` when the last use of the rule ends, or when this call fails.
struct irpass_error *irpass_rules_add_callback(struct irpass_rules *rules,
                                               const char *name,
                                               const struct irpass_pattern *pattern,
                                               irpass_rewriter rewriter,
                                               void *user,
                                               irpass_destructor destroy);

// Gives the rule called `name` these flags, in place of those that it has.
struct irpass_error *irpass_rules_set_flags(struct irpass_rules *rules, const char *name, irpass_rule_flags flags);

// Lets the rule and the patterns called `name` take only the whole matches that `check` accepts. One that it refuses leaves
// its expressions to smaller matches and later patterns. `destroy` is as for `irpass_rules_add_callback`.
struct irpass_error *irpass_rules_add_check(struct irpass_rules *rules,
                                            const char *name,
                                            irpass_predicate check,
                                            void *user,
                                            irpass_destructor destroy);

// Lets pipelines use the set as it is now: `rewrite(rules=NAME)`, `partition(rules=NAME)`, `offload(target=T, rules=NAME)`.
// They can then be verified and timed like any pass. It takes the place of any set of that name; NULL removes that.
struct irpass_error *irpass_register_rules(const char *name,
                                           const struct irpass_rules *rules);

// Makes a module, which the caller owns, by applying the rules everywhere until none changes anything.
struct irpass_error *irpass_module_rewrite(const struct irpass_module *module,
                                           const struct irpass_rules *rules,
                                           const struct irpass_rules_options *options,
                                           struct irpass_module **out);

// Makes a module, which the caller owns, in which each match of the patterns is a local `Composite` function.
struct irpass_error *irpass_module_partition(const struct irpass_module *module,
                                             const struct irpass_rules *rules,
                                             const struct irpass_rules_options *options,
                                             struct irpass_module **out);

// As `irpass_module_partition`, and then makes the largest regions of matches that form no cycle into globals with
// `Compiler=target`.
struct irpass_error *irpass_module_offload(const struct irpass_module *module,
                                           const char *target,
                                           const struct irpass_rules *rules,
                                           const struct irpass_rules_options *options,
                                           struct irpass_module **out);

// ==== Checking rules =================================================================================================

// Looks, for each rule by itself, for a program on which it fails or changes a result; `docs/checking-rules.md` says how.
// Its callbacks are called on this thread, and an error of theirs is a counterexample. The caller owns the list.
struct irpass_error *irpass_check_rules(const struct irpass_rules *rules,
                                        const struct irpass_check_options *options,
                                        struct irpass_verdicts **out);

// A verdict in the order of the rules, borrowed from the list; NULL past the last.
const struct irpass_verdict *irpass_verdicts_get(const struct irpass_verdicts *verdicts, size_t index);

// Frees a list of verdicts.
void irpass_verdicts_free(struct irpass_verdicts *verdicts);

// ==== Origins and metadata ===========================================================================================

// Where an expression came from. The caller owns the answer.
struct irpass_error *irpass_expr_provenance(const struct irpass_function *function,
                                            struct irpass_expr expr,
                                            struct irpass_provenance **out);

// Frees what `irpass_expr_provenance` gave.
void irpass_provenance_free(struct irpass_provenance *provenance);

// Says what the expressions that follow come from, in place of what this or `irpass_build_place` said before. A callback
// need not: what it builds comes from the expression that it replaces, whose origins its result gets in any case.
void irpass_build_origins(struct irpass_builder *builder,
                          const struct irpass_origin *origins,
                          size_t origin_count);

// Says that an expression is the model's value of this name, beside any others that it is.
void irpass_build_value_name(struct irpass_builder *builder, struct irpass_expr expr, const char *name);

// `P from "glob"`
struct irpass_error *irpass_pattern_from(const struct irpass_pattern *inner,
                                         const char *glob,
                                         struct irpass_pattern **out);

// A module's metadata. Borrowed from the module.
const struct irpass_metadata *irpass_module_metadata(const struct irpass_module *module);

// Makes a module, which the caller owns, with this metadata in place of its own. NULL is none.
struct irpass_error *irpass_module_with_metadata(const struct irpass_module *module,
                                                 const struct irpass_metadata *metadata,
                                                 struct irpass_module **out);

// The opset of ONNX that the module is written in: the one that was chosen, or else its model's own, which is 13 for
// an older model, or else 21. Unless it was chosen, a later one is taken where the module needs that.
int64_t irpass_module_opset(const struct irpass_module *module);

// Makes a module, which the caller owns, that is written in this opset of ONNX, from 13 up, or else not at all. Choose
// it before the passes, since `default` makes the whole operators that it has.
struct irpass_error *irpass_module_with_opset(const struct irpass_module *module,
                                              int64_t opset,
                                              struct irpass_module **out);

// The name of one tensor of `@main`'s result, or NULL past the last: the model's own, or else `out0`, `out1`. Borrowed from
// the module.
const char *irpass_module_output_name(const struct irpass_module *module,
                                      size_t index);

// Makes a module, which the caller owns, in which the tensors of `@main`'s result have these names.
struct irpass_error *irpass_module_with_output_names(const struct irpass_module *module,
                                                     const char *const *names,
                                                     size_t name_count,
                                                     struct irpass_module **out);

// ==== Pipelines of passes ============================================================================================

// Reads a pipeline, such as `gradient(wrt=[w, b]), repeat(simplify, dce), fuse-ops`. The caller owns it.
struct irpass_error *irpass_pipeline_parse(const char *text, struct irpass_pipeline **out);

// Frees a pipeline.
void irpass_pipeline_free(struct irpass_pipeline *pipeline);

// Makes a module, which the caller owns, by running the passes on `module`, which stays as it is.
struct irpass_error *irpass_pipeline_run(const struct irpass_pipeline *pipeline,
                                         const struct irpass_module *module,
                                         const struct irpass_pipeline_options *options,
                                         struct irpass_module **out);

// `irpass_pipeline_parse` and `irpass_pipeline_run` in one call.
struct irpass_error *irpass_module_transform(const struct irpass_module *module,
                                             const char *pipeline,
                                             const struct irpass_pipeline_options *options,
                                             struct irpass_module **out);

// ==== Compiling regions once =========================================================================================

// Makes a module, which the caller owns, in which each `Compiler` global that `compiler` takes is replaced by its code, as
// a `compiled_region`. Its operators and constants are gone, and running it needs a loader for its target. A region that
// calls itself, is impure or is not of tensors alone is not offered.
struct irpass_error *irpass_module_precompile(const struct irpass_module *module,
                                              irpass_region_compiler compiler,
                                              void *user,
                                              struct irpass_module **out);

// Gives `target` a loader in the whole process: for executables whose options have none for it, and for all else that runs
// a module, such as the command, verification, comparing and calibration. It takes the place of an earlier one, and a NULL
// `load` removes that. Any thread may call it. `destroy` is called once it has been replaced, or when this call fails.
struct irpass_error *irpass_register_loader(const char *target,
                                            irpass_code_loader load,
                                            void *user,
                                            irpass_destructor destroy);

// ==== Compiling ======================================================================================================

// Optimises and plans a function whose parameters and result are tensors, or tuples of them. With dynamic dimensions, it is
// planned in its first run. The caller owns the executable, which does not need `module` any more.
struct irpass_error *irpass_compile(const struct irpass_module *module,
                                    const struct irpass_compile_options *options,
                                    struct irpass_executable **out);

// Frees an executable, which no thread may still be running.
void irpass_executable_free(struct irpass_executable *executable);

// Lets the next runs draw what the first ones would have, had the executable been compiled with this `seed`.
struct irpass_error *irpass_executable_set_seed(const struct irpass_executable *executable, uint64_t seed);

// The number of tensors that a run takes.
size_t irpass_executable_input_count(const struct irpass_executable *executable);

// One of the tensors that a run takes, or NULL past the last. Borrowed from the executable.
const struct irpass_port *irpass_executable_input(const struct irpass_executable *executable, size_t index);

// The number of tensors that a run gives.
size_t irpass_executable_output_count(const struct irpass_executable *executable);

// One of the tensors that a run gives, or NULL past the last. Borrowed from the executable.
const struct irpass_port *irpass_executable_output(const struct irpass_executable *executable, size_t index);

// The position among a run's results of the one that has this `model_name`, or else this `name`.
struct irpass_error *irpass_executable_find_output(const struct irpass_executable *executable,
                                                   const char *name,
                                                   size_t *out);

// ==== Inputs by name =================================================================================================

// Finds the tensor for each input in `inputs`, and gives it the input's name, so that `irpass_tensor_map_get` has it.
// Names that TVM changed as it printed them are matched, and so is a tensor from a file that holds no name. An input
// without a tensor is an error, and a tensor without an input a warning.
struct irpass_error *irpass_executable_match_inputs(const struct irpass_executable *executable,
                                                    struct irpass_tensor_map *inputs);

// As `irpass_executable_match_inputs`, but adds a seeded tensor for each input that has none: floats between -1 and 1,
// and otherwise 0 or 1. A named dimension takes its size from the tensors that are there, and any other dynamic one is 1.
struct irpass_error *irpass_executable_random_inputs(const struct irpass_executable *executable,
                                                     uint64_t seed,
                                                     struct irpass_tensor_map *inputs);

// ==== Running ========================================================================================================

// Runs an executable on `inputs`, in the order of its ports. It fills `outputs` with new tensors that the caller owns and
// that share their elements with nothing; a failure fills it with NULL.
struct irpass_error *irpass_run(const struct irpass_executable *executable,
                                const struct irpass_tensor *const *inputs,
                                size_t input_count,
                                struct irpass_tensor **outputs,
                                size_t output_count,
                                const struct irpass_run_options *options);

// As `irpass_run`, but writes the results into tensors of the caller's, which must have their shapes, and which nobody
// else may touch meanwhile. An output may be an input, to update it in place, but not another output, a frozen tensor
// or a read-only one. A failure leaves the inputs as they were, and other outputs unspecified.
struct irpass_error *irpass_run_into(const struct irpass_executable *executable,
                                     const struct irpass_tensor *const *inputs,
                                     size_t input_count,
                                     struct irpass_tensor *const *outputs,
                                     size_t output_count,
                                     const struct irpass_run_options *options);

// As `irpass_run_into`, for a caller that does not know the shapes of the results. `allocate` is asked once for each, in
// any order, when its shape is known. After a failure some may not have been asked for.
struct irpass_error *irpass_run_allocating(const struct irpass_executable *executable,
                                           const struct irpass_tensor *const *inputs,
                                           size_t input_count,
                                           irpass_allocator allocate,
                                           void *user,
                                           const struct irpass_run_options *options);

// Frees what a run reported.
void irpass_stats_free(struct irpass_stats *stats);

// ==== Generating with a cache ========================================================================================

// An empty cache for `executable`, which may be freed before it and may have many. The caller owns it. The function must
// have no control flow, and at least one result that is a `concatenate` of an input and more.
struct irpass_error *irpass_cache_new(const struct irpass_executable *executable,
                                      struct irpass_cache **out);

// Frees a cache, which no thread may still be using.
void irpass_cache_free(struct irpass_cache *cache);

// One of the inputs that the cache does not hold, or NULL past the last. Borrowed from the cache.
const struct irpass_port *irpass_cache_input(const struct irpass_cache *cache, size_t index);

// One of the results that the cache does not hold, or NULL past the last. Borrowed from the cache.
const struct irpass_port *irpass_cache_output(const struct irpass_cache *cache, size_t index);

// As `irpass_run`, with the inputs and the results that the cache does not hold. A failure leaves the cache as it was.
// While the cache is empty, the other inputs decide its batch size.
struct irpass_error *irpass_cache_run(const struct irpass_cache *cache,
                                      const struct irpass_tensor *const *inputs,
                                      size_t input_count,
                                      struct irpass_tensor **outputs,
                                      size_t output_count,
                                      const struct irpass_run_options *options);

// How long the cache has grown, as a rule in tokens.
struct irpass_error *irpass_cache_length(const struct irpass_cache *cache, size_t *out);

// Forgets all past `length`, and keeps the memory. 0 starts anew.
struct irpass_error *irpass_cache_truncate(const struct irpass_cache *cache, size_t length);

// A copy of what the cache holds for the input `name`, as `irpass_run` would take it. The caller owns it.
struct irpass_error *irpass_cache_tensor(const struct irpass_cache *cache,
                                         const char *name,
                                         struct irpass_tensor **out);

// ==== Plans ==========================================================================================================

// What the executor would do with a function, found without running it or packing its weights. The caller owns the plan.
// A dynamic dimension is taken as 2, with a warning.
struct irpass_error *irpass_plan_new(const struct irpass_module *module,
                                     const struct irpass_plan_options *options,
                                     struct irpass_plan **out);

// Frees a plan.
void irpass_plan_free(struct irpass_plan *plan);

// ==== Comparing two modules by running them ==========================================================================

// Runs the `@main` of both modules on the same inputs, and measures how far apart their results are, and the values
// that have the same name or come from the same place. The caller owns the comparison.
struct irpass_error *irpass_module_compare(const struct irpass_module *a,
                                           const struct irpass_module *b,
                                           const struct irpass_compare_options *options,
                                           struct irpass_comparison **out);

// Frees a comparison.
void irpass_comparison_free(struct irpass_comparison *comparison);

// ==== Training =======================================================================================================

// Compiles the loss, its gradients and the optimiser's update into one step. The function gives a scalar loss, or a tuple
// that begins with one. `weights` holds the inputs to train, which every step updates in place: nobody else may touch
// them meanwhile, and none may be frozen or read-only. The running statistics of batch norms are never descended: they
// are updated among the weights if they are there, and otherwise in the state. The caller owns the trainer, which needs
// none of the arguments any more.
struct irpass_error *irpass_trainer_new(const struct irpass_module *module,
                                        const struct irpass_tensor_map *weights,
                                        const struct irpass_trainer_options *options,
                                        const struct irpass_compile_options *compile_options,
                                        struct irpass_trainer **out);

// Frees a trainer.
void irpass_trainer_free(struct irpass_trainer *trainer);

// The number of tensors that a step takes: the function's inputs that are not weights.
size_t irpass_trainer_input_count(const struct irpass_trainer *trainer);

// One of the tensors that a step takes, or NULL past the last. Borrowed from the trainer.
const struct irpass_port *irpass_trainer_input(const struct irpass_trainer *trainer, size_t index);

// The number of tensors that a step gives: the function's results after the loss.
size_t irpass_trainer_output_count(const struct irpass_trainer *trainer);

// One of the tensors that a step gives, or NULL past the last. Borrowed from the trainer.
const struct irpass_port *irpass_trainer_output(const struct irpass_trainer *trainer, size_t index);

// Takes one step. The function's results after the loss, if any, go into the caller's `outputs`, as in `irpass_run_into`.
// `loss`, which may be NULL, gets the loss from before the update. A failure leaves the weights and the state as they were.
struct irpass_error *irpass_trainer_step(struct irpass_trainer *trainer,
                                         const struct irpass_tensor *const *inputs,
                                         size_t input_count,
                                         double learning_rate,
                                         struct irpass_tensor *const *outputs,
                                         size_t output_count,
                                         double *loss,
                                         const struct irpass_run_options *options);

// Lets later steps read and update `tensor` in place of the weight `name`, for a host whose tensors move. The optimiser's
// state stays. The caller keeps its handle.
struct irpass_error *irpass_trainer_set_weight(struct irpass_trainer *trainer,
                                               const char *name,
                                               struct irpass_tensor *tensor);

// The state, to save beside the weights: the optimiser's, the gradients that have been accumulated, the random key, and the
// running statistics that are not among the weights. Borrowed from the trainer, whose steps change its tensors.
const struct irpass_tensor_map *irpass_trainer_state(const struct irpass_trainer *trainer);

// As `irpass_executable_match_inputs`, for the tensors that a step takes.
struct irpass_error *irpass_trainer_match_inputs(const struct irpass_trainer *trainer,
                                                 struct irpass_tensor_map *inputs);

// The number of tensors that `irpass_trainer_evaluate` gives: all the function's results, the loss included.
size_t irpass_trainer_result_count(const struct irpass_trainer *trainer);

// Runs the function on the weights as they are now, with running statistics and without dropout, and changes nothing. It
// takes what a step does, and fills `outputs` as `irpass_run` does. The first call compiles it, without the `backend`.
struct irpass_error *irpass_trainer_evaluate(struct irpass_trainer *trainer,
                                             const struct irpass_tensor *const *inputs,
                                             size_t input_count,
                                             struct irpass_tensor **outputs,
                                             size_t output_count,
                                             const struct irpass_run_options *options);

// Makes a map of all that steps change in the model: the trained weights and the running statistics, under the model's
// names, for `params` in the options of loading. It shares their elements, and the caller owns it.
struct irpass_error *irpass_trainer_weights(const struct irpass_trainer *trainer, struct irpass_tensor_map **out);

// Makes the module that was trained, with copies of those tensors as its constants. The caller owns it.
struct irpass_error *irpass_trainer_module(const struct irpass_trainer *trainer, struct irpass_module **out);

// ==== The operators and passes that exist ============================================================================

// Makes a catalog, which the caller owns.
struct irpass_error *irpass_catalog_new(struct irpass_catalog **out);

// Frees a catalog.
void irpass_catalog_free(struct irpass_catalog *catalog);

// ==== Operators of the host's ========================================================================================

// Adds an operator for the life of the process, as good as a built-in one in text, patterns, passes and runs. `def` is
// copied. Any thread may call this, and its callbacks run on any thread that calls irpass.
struct irpass_error *irpass_register_op(const struct irpass_op_def *def);

// ==== Gradients of the host's ========================================================================================

// Gives an operator, built in or registered, this gradient in every pass that starts afterwards, forward mode included.
// A NULL `rule` brings back the operator's own. Any thread may call this, and `rule` runs on any thread that runs a pass.
// `destroy` is called once the rule has been replaced and no pass uses it, or when this call fails.
struct irpass_error *irpass_register_gradient(const char *op,
                                              irpass_gradient_rule rule,
                                              void *user,
                                              irpass_destructor destroy);

// ==== Passes of the host's ===========================================================================================

// Adds a pass for the life of the process, which pipelines can then name. `def` is copied. Any thread may call this, and
// `run` runs on any thread that runs a pipeline.
struct irpass_error *irpass_register_pass(const struct irpass_pass_def *def);

// ==== Versions and plugins ===========================================================================================

// The release, such as `1.0.0`. The string is static.
const char *irpass_version(void);

// The table of all functions, for a host that finds this one symbol with `dlsym`. Give it `IRPASS_API_VERSION`. It is
// NULL where the library is older than that. The table is static.
const irpass_api *irpass_get_api(uint32_t version);

// Loads a shared library for good, and calls its `irpass_plugin_init`, which registers operators and passes through the
// table that it is given. A path without a `/` is in the current folder.
struct irpass_error *irpass_plugin_load(const char *path);

// Every function above, without its `irpass_`. It only grows, at its end: a table has the functions of its `api_version`.
struct irpass_api {
  uint64_t api_version;
  struct irpass_error *(*error_new)(irpass_code code, const char *message);
  void (*error_free)(struct irpass_error *error);
  irpass_code (*error_code)(const struct irpass_error *error);
  const char *(*error_text)(const struct irpass_error *error);
  const char *(*error_message)(const struct irpass_error *error);
  const char *(*error_file)(const struct irpass_error *error);
  uint32_t (*error_line)(const struct irpass_error *error);
  uint32_t (*error_column)(const struct irpass_error *error);
  const struct irpass_error *(*error_other)(const struct irpass_error *error, size_t index);
  void (*string_free)(char *string);
  struct irpass_error *(*cancel_new)(struct irpass_cancel **out);
  void (*cancel_free)(struct irpass_cancel *cancel);
  void (*cancel_set)(struct irpass_cancel *cancel, bool cancelled);
  bool (*cancel_is_set)(const struct irpass_cancel *cancel);
  const struct irpass_attr *(*attr_find)(const struct irpass_attr *attrs, size_t count, const char *name);
  const char *(*dtype_name)(irpass_dtype dtype);
  irpass_dtype (*dtype_find)(const char *name);
  struct irpass_error *(*tensor_new)(irpass_dtype dtype, const int64_t *shape, size_t rank, const void *data, struct irpass_tensor **out);
  struct irpass_error *(*tensor_wrap)(irpass_dtype dtype, const int64_t *shape, size_t rank, void *data, void *user, irpass_destructor destroy, struct irpass_tensor **out);
  struct irpass_error *(*tensor_share)(const struct irpass_tensor *tensor, struct irpass_tensor **out);
  void (*tensor_free)(struct irpass_tensor *tensor);
  irpass_dtype (*tensor_dtype)(const struct irpass_tensor *tensor);
  size_t (*tensor_rank)(const struct irpass_tensor *tensor);
  const int64_t *(*tensor_shape)(const struct irpass_tensor *tensor);
  size_t (*tensor_byte_size)(const struct irpass_tensor *tensor);
  void *(*tensor_data)(const struct irpass_tensor *tensor);
  struct irpass_error *(*tensor_print)(const struct irpass_tensor *tensor, char **out);
  struct irpass_error *(*tensor_from_dlpack)(struct DLManagedTensorVersioned *managed, struct irpass_tensor **out);
  struct irpass_error *(*tensor_to_dlpack)(const struct irpass_tensor *tensor, struct DLManagedTensorVersioned **out);
  struct irpass_error *(*tensor_map_new)(struct irpass_tensor_map **out);
  void (*tensor_map_free)(struct irpass_tensor_map *map);
  struct irpass_error *(*tensor_map_set)(struct irpass_tensor_map *map, const char *name, const struct irpass_tensor *tensor);
  struct irpass_error *(*tensor_map_load)(struct irpass_tensor_map *map, const char *path);
  struct irpass_error *(*tensor_map_read)(struct irpass_tensor_map *map, const void *data, size_t size);
  struct irpass_error *(*tensor_map_save)(const struct irpass_tensor_map *map, const char *path);
  size_t (*tensor_map_count)(const struct irpass_tensor_map *map);
  const char *(*tensor_map_name)(const struct irpass_tensor_map *map, size_t index);
  const struct irpass_tensor *(*tensor_map_get)(const struct irpass_tensor_map *map, const char *name);
  struct irpass_error *(*type_parse)(const char *text, const struct irpass_module *scope, struct irpass_type **out);
  struct irpass_error *(*type_new_tensor)(irpass_dtype dtype, const int64_t *shape, const char *const *names, size_t rank, struct irpass_type **out);
  struct irpass_error *(*type_new_tuple)(const struct irpass_type *const *fields, size_t count, struct irpass_type **out);
  struct irpass_error *(*type_new_function)(const char *const *type_params, size_t type_param_count, const struct irpass_type *const *params, size_t param_count, const struct irpass_type *result, struct irpass_type **out);
  struct irpass_error *(*type_new_data)(const char *name, const struct irpass_type *const *args, size_t count, struct irpass_type **out);
  struct irpass_error *(*type_new_ref)(const struct irpass_type *content, struct irpass_type **out);
  struct irpass_error *(*type_new_var)(const char *name, struct irpass_type **out);
  struct irpass_error *(*type_share)(const struct irpass_type *type, struct irpass_type **out);
  void (*type_free)(struct irpass_type *type);
  struct irpass_error *(*type_print)(const struct irpass_type *type, char **out);
  bool (*type_equal)(const struct irpass_type *a, const struct irpass_type *b);
  bool (*type_provably_equal)(const struct irpass_type *a, const struct irpass_type *b);
  irpass_type_kind (*type_get_kind)(const struct irpass_type *type);
  irpass_dtype (*type_dtype)(const struct irpass_type *type);
  size_t (*type_rank)(const struct irpass_type *type);
  int64_t (*type_dim)(const struct irpass_type *type, size_t axis);
  const char *(*type_dim_name)(const struct irpass_type *type, size_t axis);
  const char *(*type_name)(const struct irpass_type *type);
  size_t (*type_child_count)(const struct irpass_type *type);
  const struct irpass_type *(*type_child)(const struct irpass_type *type, size_t index);
  const char *(*type_type_param)(const struct irpass_type *type, size_t index);
  struct irpass_error *(*module_share)(const struct irpass_module *module, struct irpass_module **out);
  void (*module_free)(struct irpass_module *module);
  struct irpass_error *(*module_bind_params)(const struct irpass_module *module, const char *name, const struct irpass_tensor_map *params, struct irpass_module **out);
  struct irpass_error *(*module_fix_shapes)(const struct irpass_module *module, const char *name, const struct irpass_param_shape *shapes, size_t count, struct irpass_module **out);
  struct irpass_error *(*module_difference)(const struct irpass_module *a, const struct irpass_module *b, char **out);
  size_t (*module_function_count)(const struct irpass_module *module);
  const struct irpass_function *(*module_function)(const struct irpass_module *module, size_t index);
  const struct irpass_function *(*module_find_function)(const struct irpass_module *module, const char *name);
  const struct irpass_data_type *(*module_data_type)(const struct irpass_module *module, size_t index);
  struct irpass_error *(*module_parse)(const char *text, struct irpass_module **out);
  struct irpass_error *(*module_load)(const char *path, const struct irpass_load_options *options, struct irpass_module **out);
  struct irpass_error *(*module_read)(const void *data, size_t size, const struct irpass_load_options *options, struct irpass_module **out);
  struct irpass_error *(*module_print)(const struct irpass_module *module, irpass_format format, char **out);
  struct irpass_error *(*module_write)(const struct irpass_module *module, irpass_format format, irpass_writer write, void *user);
  struct irpass_error *(*module_save)(const struct irpass_module *module, const char *path, irpass_format format);
  const struct irpass_global *(*function_global)(const struct irpass_function *function);
  size_t (*function_expr_count)(const struct irpass_function *function);
  struct irpass_expr (*function_expr)(const struct irpass_function *function, size_t index);
  struct irpass_error *(*function_find_expr)(const struct irpass_function *function, const char *name, struct irpass_expr *out);
  struct irpass_error *(*expr_node)(const struct irpass_function *function, struct irpass_expr expr, const struct irpass_node **out);
  const struct irpass_type *(*expr_type)(const struct irpass_function *function, struct irpass_expr expr);
  const char *(*expr_op)(const struct irpass_function *function, struct irpass_expr expr);
  struct irpass_error *(*expr_users)(const struct irpass_function *function, struct irpass_expr expr, const struct irpass_expr **users, size_t *count);
  struct irpass_error *(*expr_dominator)(const struct irpass_function *function, struct irpass_expr expr, struct irpass_expr *out);
  struct irpass_error *(*expr_post_dominator)(const struct irpass_function *function, struct irpass_expr expr, struct irpass_expr *out);
  struct irpass_error *(*builder_new)(const struct irpass_module *base, struct irpass_builder **out);
  void (*builder_free)(struct irpass_builder *builder);
  const struct irpass_error *(*builder_error)(const struct irpass_builder *builder);
  struct irpass_error *(*builder_take_error)(struct irpass_builder *builder);
  struct irpass_error *(*builder_parse_type)(const struct irpass_builder *builder, const char *text, struct irpass_type **out);
  const struct irpass_function *(*builder_function)(const struct irpass_builder *builder);
  struct irpass_error *(*builder_finish)(const struct irpass_builder *builder, struct irpass_module **out);
  void (*build_define)(struct irpass_builder *builder, const char *name, struct irpass_expr result, const struct irpass_signature *signature);
  void (*build_discard)(struct irpass_builder *builder);
  void (*build_import)(struct irpass_builder *builder, const char *name, const struct irpass_function *function);
  void (*build_remove)(struct irpass_builder *builder, const char *name);
  void (*build_data_type)(struct irpass_builder *builder, const struct irpass_data_type *data_type);
  void (*build_prelude)(struct irpass_builder *builder);
  struct irpass_expr (*build_param)(struct irpass_builder *builder, const char *name, const struct irpass_type *type);
  struct irpass_expr (*build_constant)(struct irpass_builder *builder, const struct irpass_tensor *tensor);
  struct irpass_expr (*build_scalar)(struct irpass_builder *builder, irpass_dtype dtype, double value);
  struct irpass_expr (*build_op)(struct irpass_builder *builder, const char *name, const struct irpass_expr *operands, size_t operand_count, const struct irpass_attr *attrs, size_t attr_count);
  struct irpass_expr (*build_tuple)(struct irpass_builder *builder, const struct irpass_expr *fields, size_t count);
  struct irpass_expr (*build_field)(struct irpass_builder *builder, struct irpass_expr tuple, size_t index);
  struct irpass_expr (*build_global)(struct irpass_builder *builder, const char *name, const struct irpass_type *type);
  struct irpass_expr (*build_call)(struct irpass_builder *builder, struct irpass_expr callee, const struct irpass_expr *args, size_t count, const struct irpass_type *type);
  struct irpass_expr (*build_construct)(struct irpass_builder *builder, const char *constructor, const struct irpass_expr *fields, size_t count, const struct irpass_type *type);
  struct irpass_expr (*build_ref_new)(struct irpass_builder *builder, struct irpass_expr value, const struct irpass_type *content);
  struct irpass_expr (*build_ref_read)(struct irpass_builder *builder, struct irpass_expr reference);
  struct irpass_expr (*build_ref_write)(struct irpass_builder *builder, struct irpass_expr reference, struct irpass_expr value);
  struct irpass_expr (*build_like)(struct irpass_builder *builder, const struct irpass_function *function, struct irpass_expr model, const struct irpass_expr *operands, size_t operand_count);
  void (*build_name)(struct irpass_builder *builder, struct irpass_expr expr, const char *name);
  void (*build_place)(struct irpass_builder *builder, const char *file, uint32_t line, uint32_t column);
  void (*build_begin_function)(struct irpass_builder *builder);
  struct irpass_expr (*build_recur)(struct irpass_builder *builder, const struct irpass_type *type);
  struct irpass_expr (*build_end_function)(struct irpass_builder *builder, struct irpass_expr result, const struct irpass_signature *signature);
  void (*build_begin_if)(struct irpass_builder *builder, struct irpass_expr condition);
  void (*build_else)(struct irpass_builder *builder, struct irpass_expr result);
  struct irpass_expr (*build_end_if)(struct irpass_builder *builder, struct irpass_expr result);
  void (*build_begin_match)(struct irpass_builder *builder, struct irpass_expr value);
  void (*build_begin_arm)(struct irpass_builder *builder, const struct irpass_case *left, struct irpass_expr *bound, size_t bound_count);
  void (*build_end_arm)(struct irpass_builder *builder, struct irpass_expr result);
  struct irpass_expr (*build_end_match)(struct irpass_builder *builder, bool partial);
  struct irpass_error *(*module_mutate)(const struct irpass_module *module, const char *name, irpass_mutator mutator, void *user, struct irpass_module **out);
  struct irpass_error *(*module_extract)(const struct irpass_module *module, const char *name, const struct irpass_expr *inputs, size_t input_count, const struct irpass_expr *outputs, size_t output_count, struct irpass_module **out);
  struct irpass_error *(*pattern_parse)(const char *text, struct irpass_pattern **out);
  struct irpass_error *(*pattern_print)(const struct irpass_pattern *pattern, char **out);
  struct irpass_error *(*pattern_share)(const struct irpass_pattern *pattern, struct irpass_pattern **out);
  void (*pattern_free)(struct irpass_pattern *pattern);
  struct irpass_error *(*pattern_any)(struct irpass_pattern **out);
  struct irpass_error *(*pattern_named)(const char *name, const struct irpass_pattern *inner, struct irpass_pattern **out);
  struct irpass_error *(*pattern_var)(const char *name, struct irpass_pattern **out);
  struct irpass_error *(*pattern_const)(const double *number, struct irpass_pattern **out);
  struct irpass_error *(*pattern_global)(const char *name, struct irpass_pattern **out);
  struct irpass_error *(*pattern_op)(const char *name, struct irpass_pattern **out);
  struct irpass_error *(*pattern_op_class)(irpass_op_class op_class, struct irpass_pattern **out);
  struct irpass_error *(*pattern_constructor)(const char *name, struct irpass_pattern **out);
  struct irpass_error *(*pattern_call)(const struct irpass_pattern *callee, const struct irpass_pattern *const *operands, size_t count, irpass_pattern_flags flags, struct irpass_pattern **out);
  struct irpass_error *(*pattern_with_attr)(const struct irpass_pattern *pattern, const struct irpass_attr *attr, struct irpass_pattern **out);
  struct irpass_error *(*pattern_with_attr_like)(const struct irpass_pattern *pattern, const char *name, const char *value, struct irpass_pattern **out);
  struct irpass_error *(*pattern_with_type)(const struct irpass_pattern *inner, const struct irpass_type *type, struct irpass_pattern **out);
  struct irpass_error *(*pattern_with_type_like)(const struct irpass_pattern *inner, const char *type, struct irpass_pattern **out);
  struct irpass_error *(*pattern_where)(const struct irpass_pattern *inner, irpass_predicate predicate, void *user, irpass_destructor destroy, struct irpass_pattern **out);
  struct irpass_error *(*pattern_either)(const struct irpass_pattern *const *alternatives, size_t count, struct irpass_pattern **out);
  struct irpass_error *(*pattern_roots)(const struct irpass_pattern *const *roots, size_t count, struct irpass_pattern **out);
  struct irpass_error *(*pattern_tuple)(const struct irpass_pattern *const *fields, size_t count, irpass_pattern_flags flags, struct irpass_pattern **out);
  struct irpass_error *(*pattern_field)(const struct irpass_pattern *tuple, int32_t index, struct irpass_pattern **out);
  struct irpass_error *(*pattern_function)(const struct irpass_pattern *const *params, size_t count, irpass_pattern_flags flags, const struct irpass_pattern *body, struct irpass_pattern **out);
  struct irpass_error *(*pattern_if)(const struct irpass_pattern *condition, const struct irpass_pattern *then, const struct irpass_pattern *otherwise, struct irpass_pattern **out);
  struct irpass_error *(*pattern_dominates)(const struct irpass_pattern *parent, const struct irpass_pattern *path, const struct irpass_pattern *child, struct irpass_pattern **out);
  struct irpass_error *(*module_match)(const struct irpass_module *module, const struct irpass_pattern *pattern, const struct irpass_match_options *options, struct irpass_matches **out);
  struct irpass_error *(*expr_match)(const struct irpass_function *function, struct irpass_expr expr, const struct irpass_pattern *pattern, const struct irpass_module *scope, struct irpass_matches **out);
  struct irpass_error *(*module_explain)(const struct irpass_module *module, const struct irpass_pattern *pattern, const struct irpass_match_options *options, char **out);
  size_t (*matches_count)(const struct irpass_matches *matches);
  const struct irpass_match *(*matches_get)(const struct irpass_matches *matches, size_t index);
  struct irpass_error *(*matches_print)(const struct irpass_matches *matches, char **out);
  void (*matches_free)(struct irpass_matches *matches);
  const struct irpass_binding *(*match_binding)(const struct irpass_match *matched, const char *name);
  struct irpass_expr (*match_expr)(const struct irpass_match *matched, const char *name);
  struct irpass_error *(*rules_new)(struct irpass_rules **out);
  struct irpass_error *(*rules_parse)(const char *text, struct irpass_rules **out);
  struct irpass_error *(*rules_load)(const char *path, struct irpass_rules **out);
  void (*rules_free)(struct irpass_rules *rules);
  struct irpass_error *(*rules_add_pattern)(struct irpass_rules *rules, const char *name, const struct irpass_pattern *pattern);
  struct irpass_error *(*rules_add_rule)(struct irpass_rules *rules, const char *name, const struct irpass_pattern *pattern, const char *replacement);
  struct irpass_error *(*rules_add_callback)(struct irpass_rules *rules, const char *name, const struct irpass_pattern *pattern, irpass_rewriter rewriter, void *user, irpass_destructor destroy);
  struct irpass_error *(*rules_add_check)(struct irpass_rules *rules, const char *name, irpass_predicate check, void *user, irpass_destructor destroy);
  struct irpass_error *(*register_rules)(const char *name, const struct irpass_rules *rules);
  struct irpass_error *(*module_rewrite)(const struct irpass_module *module, const struct irpass_rules *rules, const struct irpass_rules_options *options, struct irpass_module **out);
  struct irpass_error *(*module_partition)(const struct irpass_module *module, const struct irpass_rules *rules, const struct irpass_rules_options *options, struct irpass_module **out);
  struct irpass_error *(*module_offload)(const struct irpass_module *module, const char *target, const struct irpass_rules *rules, const struct irpass_rules_options *options, struct irpass_module **out);
  struct irpass_error *(*pipeline_parse)(const char *text, struct irpass_pipeline **out);
  void (*pipeline_free)(struct irpass_pipeline *pipeline);
  struct irpass_error *(*pipeline_run)(const struct irpass_pipeline *pipeline, const struct irpass_module *module, const struct irpass_pipeline_options *options, struct irpass_module **out);
  struct irpass_error *(*module_transform)(const struct irpass_module *module, const char *pipeline, const struct irpass_pipeline_options *options, struct irpass_module **out);
  struct irpass_error *(*compile)(const struct irpass_module *module, const struct irpass_compile_options *options, struct irpass_executable **out);
  void (*executable_free)(struct irpass_executable *executable);
  size_t (*executable_input_count)(const struct irpass_executable *executable);
  const struct irpass_port *(*executable_input)(const struct irpass_executable *executable, size_t index);
  size_t (*executable_output_count)(const struct irpass_executable *executable);
  const struct irpass_port *(*executable_output)(const struct irpass_executable *executable, size_t index);
  struct irpass_error *(*executable_random_inputs)(const struct irpass_executable *executable, uint64_t seed, struct irpass_tensor_map *inputs);
  struct irpass_error *(*run)(const struct irpass_executable *executable, const struct irpass_tensor *const *inputs, size_t input_count, struct irpass_tensor **outputs, size_t output_count, const struct irpass_run_options *options);
  struct irpass_error *(*run_into)(const struct irpass_executable *executable, const struct irpass_tensor *const *inputs, size_t input_count, struct irpass_tensor *const *outputs, size_t output_count, const struct irpass_run_options *options);
  void (*stats_free)(struct irpass_stats *stats);
  struct irpass_error *(*trainer_new)(const struct irpass_module *module, const struct irpass_tensor_map *weights, const struct irpass_trainer_options *options, const struct irpass_compile_options *compile_options, struct irpass_trainer **out);
  void (*trainer_free)(struct irpass_trainer *trainer);
  size_t (*trainer_input_count)(const struct irpass_trainer *trainer);
  const struct irpass_port *(*trainer_input)(const struct irpass_trainer *trainer, size_t index);
  size_t (*trainer_output_count)(const struct irpass_trainer *trainer);
  const struct irpass_port *(*trainer_output)(const struct irpass_trainer *trainer, size_t index);
  struct irpass_error *(*trainer_step)(struct irpass_trainer *trainer, const struct irpass_tensor *const *inputs, size_t input_count, double learning_rate, struct irpass_tensor *const *outputs, size_t output_count, double *loss, const struct irpass_run_options *options);
  const struct irpass_tensor_map *(*trainer_state)(const struct irpass_trainer *trainer);
  struct irpass_error *(*catalog_new)(struct irpass_catalog **out);
  void (*catalog_free)(struct irpass_catalog *catalog);
  struct irpass_error *(*register_op)(const struct irpass_op_def *def);
  struct irpass_error *(*register_gradient)(const char *op, irpass_gradient_rule rule, void *user, irpass_destructor destroy);
  struct irpass_error *(*register_pass)(const struct irpass_pass_def *def);
  const char *(*version)(void);
  const irpass_api *(*get_api)(uint32_t version);
  struct irpass_error *(*plugin_load)(const char *path);
  void (*set_warning_handler)(const struct irpass_warning_handler *handler, struct irpass_warning_handler *previous);
  struct irpass_error *(*save_files)(const struct irpass_file *files, size_t count);
  struct irpass_error *(*executable_match_inputs)(const struct irpass_executable *executable, struct irpass_tensor_map *inputs);
  struct irpass_error *(*cancel_new_polling)(irpass_cancel_poll poll, void *user, irpass_destructor destroy, struct irpass_cancel **out);
  struct irpass_error *(*tensor_freeze)(struct irpass_tensor *tensor);
  bool (*tensor_is_frozen)(const struct irpass_tensor *tensor);
  const void *(*tensor_const_data)(const struct irpass_tensor *tensor);
  struct irpass_error *(*tensor_from_dlpack_unversioned)(struct DLManagedTensor *managed, struct irpass_tensor **out);
  struct irpass_error *(*tensor_to_dlpack_unversioned)(const struct irpass_tensor *tensor, struct DLManagedTensor **out);
  struct irpass_error *(*trainer_set_weight)(struct irpass_trainer *trainer, const char *name, struct irpass_tensor *tensor);
  struct irpass_error *(*expr_provenance)(const struct irpass_function *function, struct irpass_expr expr, struct irpass_provenance **out);
  void (*provenance_free)(struct irpass_provenance *provenance);
  void (*build_origins)(struct irpass_builder *builder, const struct irpass_origin *origins, size_t origin_count);
  void (*build_value_name)(struct irpass_builder *builder, struct irpass_expr expr, const char *name);
  struct irpass_error *(*pattern_from)(const struct irpass_pattern *inner, const char *glob, struct irpass_pattern **out);
  const struct irpass_metadata *(*module_metadata)(const struct irpass_module *module);
  struct irpass_error *(*module_with_metadata)(const struct irpass_module *module, const struct irpass_metadata *metadata, struct irpass_module **out);
  const char *(*module_output_name)(const struct irpass_module *module, size_t index);
  struct irpass_error *(*module_with_output_names)(const struct irpass_module *module, const char *const *names, size_t name_count, struct irpass_module **out);
  struct irpass_error *(*executable_find_output)(const struct irpass_executable *executable, const char *name, size_t *out);
  struct irpass_error *(*executable_set_seed)(const struct irpass_executable *executable, uint64_t seed);
  int64_t (*module_opset)(const struct irpass_module *module);
  struct irpass_error *(*module_with_opset)(const struct irpass_module *module, int64_t opset, struct irpass_module **out);
  struct irpass_error *(*cache_new)(const struct irpass_executable *executable, struct irpass_cache **out);
  void (*cache_free)(struct irpass_cache *cache);
  const struct irpass_port *(*cache_input)(const struct irpass_cache *cache, size_t index);
  const struct irpass_port *(*cache_output)(const struct irpass_cache *cache, size_t index);
  struct irpass_error *(*cache_run)(const struct irpass_cache *cache, const struct irpass_tensor *const *inputs, size_t input_count, struct irpass_tensor **outputs, size_t output_count, const struct irpass_run_options *options);
  struct irpass_error *(*cache_length)(const struct irpass_cache *cache, size_t *out);
  struct irpass_error *(*cache_truncate)(const struct irpass_cache *cache, size_t length);
  struct irpass_error *(*cache_tensor)(const struct irpass_cache *cache, const char *name, struct irpass_tensor **out);
  struct irpass_error *(*plan_new)(const struct irpass_module *module, const struct irpass_plan_options *options, struct irpass_plan **out);
  void (*plan_free)(struct irpass_plan *plan);
  struct irpass_error *(*module_compare)(const struct irpass_module *a, const struct irpass_module *b, const struct irpass_compare_options *options, struct irpass_comparison **out);
  void (*comparison_free)(struct irpass_comparison *comparison);
  struct irpass_error *(*trainer_match_inputs)(const struct irpass_trainer *trainer, struct irpass_tensor_map *inputs);
  size_t (*trainer_result_count)(const struct irpass_trainer *trainer);
  struct irpass_error *(*trainer_evaluate)(struct irpass_trainer *trainer, const struct irpass_tensor *const *inputs, size_t input_count, struct irpass_tensor **outputs, size_t output_count, const struct irpass_run_options *options);
  struct irpass_error *(*trainer_weights)(const struct irpass_trainer *trainer, struct irpass_tensor_map **out);
  struct irpass_error *(*trainer_module)(const struct irpass_trainer *trainer, struct irpass_module **out);
  struct irpass_error *(*rules_set_flags)(struct irpass_rules *rules, const char *name, irpass_rule_flags flags);
  struct irpass_error *(*check_rules)(const struct irpass_rules *rules, const struct irpass_check_options *options, struct irpass_verdicts **out);
  const struct irpass_verdict *(*verdicts_get)(const struct irpass_verdicts *verdicts, size_t index);
  void (*verdicts_free)(struct irpass_verdicts *verdicts);
  struct irpass_error *(*module_precompile)(const struct irpass_module *module, irpass_region_compiler compiler, void *user, struct irpass_module **out);
  struct irpass_error *(*register_loader)(const char *target, irpass_code_loader load, void *user, irpass_destructor destroy);
  struct irpass_error *(*onnx_split_new)(const void *data, size_t size, const struct irpass_onnx_split_options *options, struct irpass_onnx_split **out);
  void (*onnx_split_free)(struct irpass_onnx_split *split);
  const struct irpass_onnx_part *(*onnx_split_part)(const struct irpass_onnx_split *split, size_t index);
  struct irpass_error *(*onnx_split_module)(const struct irpass_onnx_split *split, size_t index, struct irpass_module **out);
  const struct irpass_onnx_left_node *(*onnx_split_left_node)(const struct irpass_onnx_split *split, size_t index);
  struct irpass_error *(*run_allocating)(const struct irpass_executable *executable, const struct irpass_tensor *const *inputs, size_t input_count, irpass_allocator allocate, void *user, const struct irpass_run_options *options);
};

// What a plugin defines, and `irpass_plugin_load` calls. The plugin reaches irpass through `api` alone and does not link
// it, since the program that loads it may hold a copy of its own.
#ifdef __GNUC__
__attribute__((visibility("default")))
#endif
irpass_error *irpass_plugin_init(const irpass_api *api);

// ==== Filling in attributes ==========================================================================================

static inline irpass_attr irpass_attr_none(const char *name) {
  irpass_attr attr = {name, IRPASS_ATTR_NONE, 0, 0, NULL, NULL, NULL, 0};
  return attr;
}

static inline irpass_attr irpass_attr_bool(const char *name, bool value) {
  irpass_attr attr = {name, IRPASS_ATTR_BOOL, value, 0, NULL, NULL, NULL, 0};
  return attr;
}

static inline irpass_attr irpass_attr_int(const char *name, int64_t value) {
  irpass_attr attr = {name, IRPASS_ATTR_INT, value, 0, NULL, NULL, NULL, 0};
  return attr;
}

static inline irpass_attr irpass_attr_float(const char *name, double value) {
  irpass_attr attr = {name, IRPASS_ATTR_FLOAT, 0, value, NULL, NULL, NULL, 0};
  return attr;
}

static inline irpass_attr irpass_attr_string(const char *name, const char *value) {
  irpass_attr attr = {name, IRPASS_ATTR_STRING, 0, 0, value, NULL, NULL, 0};
  return attr;
}

static inline irpass_attr irpass_attr_bytes(const char *name, const void *bytes, size_t count) {
  irpass_attr attr = {name, IRPASS_ATTR_BYTES, 0, 0, (const char *)bytes, NULL, NULL, count};
  return attr;
}

static inline irpass_attr irpass_attr_ints(const char *name, const int64_t *values, size_t count) {
  irpass_attr attr = {name, IRPASS_ATTR_INTS, 0, 0, NULL, values, NULL, count};
  return attr;
}

static inline irpass_attr irpass_attr_list(const char *name, const irpass_attr *items, size_t count) {
  irpass_attr attr = {name, IRPASS_ATTR_LIST, 0, 0, NULL, NULL, items, count};
  return attr;
}

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* IRPASS_H */
