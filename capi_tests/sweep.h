// The good and bad arguments of the program that tests/capi/sweep.rs writes.
#include "v1/check.h"

// One good argument of each type. They last for the whole program.
static struct {
  const char *name, *name_of_op, *replacement;
  int64_t one;
  double number;
  void *data;
  irpass_attr attr;
  irpass_case left;
  irpass_data_type data_type;
  irpass_file file;
  irpass_param_shape param_shape;
  irpass_origin origin;
  irpass_metadata metadata;
  const irpass_type *type;
  irpass_tensor *tensor;
  irpass_tensor_map *tensor_map;
  irpass_module *module;
  irpass_pipeline *pipeline;
  irpass_executable *executable;
  irpass_cache *cache;
  irpass_onnx_split *onnx_split;
  irpass_trainer *trainer;
  irpass_cancel *cancel;
  irpass_builder *builder;
  const irpass_function *function;
  irpass_expr expr;
  const irpass_pattern *pattern;
  irpass_rules *rules;
  irpass_matches *matches;
  irpass_verdicts *verdicts;
  const irpass_match *match;
} good;

static const char *const not_utf8 = "caf\xe9";
static const irpass_expr nothing;
static irpass_expr foreign;
static void *scratch, *nulls;
static int failures;

static void never_called(void) { abort(); }

static void expect(const char *call, const irpass_error *error, const char *words) {
  if (error && irpass_error_code(error) != IRPASS_ERROR_INTERNAL && strstr(irpass_error_message(error), words)) return;
  fprintf(stderr, "%s: wanted \"%s\", but: %s\n", call, words, error ? irpass_error_text(error) : "it succeeded");
  failures++;
}

static void expect_and_free(const char *call, irpass_error *error, const char *words) {
  expect(call, error, words);
  irpass_error_free(error);
}

#define REFUSED(call, words) expect_and_free(#call, call, words)
#define KEPT(call, words) ((void)call, expect(#call, irpass_builder_error(good.builder), words))

static void set_up(void) {
  irpass_tensor *tensor = FLOATS(1);
  irpass_pattern *pattern;
  scratch = calloc(2, sizeof(irpass_expr)), nulls = calloc(1, sizeof(void *));
  good.name_of_op = "exp", good.replacement = "?main", good.one = 1, good.data = &good.number;
  good.attr = irpass_attr_int("axis", 0);
  good.left.kind = IRPASS_CASE_BIND;
  good.param_shape = (irpass_param_shape){"x", &good.one, 1};
  good.origin.name = "stem", good.metadata.size = sizeof good.metadata;
  good.type = parse_type("Tensor[(1), float32]"), good.tensor = tensor;
  OK(irpass_tensor_map_new(&good.tensor_map));
  OK(irpass_tensor_map_set(good.tensor_map, "w", tensor));
  good.module = parse("def @main(%x: Tensor[(1), float32], %w: Tensor[(1), float32]) { sum(%x * %w) }");
  OK(irpass_trainer_new(good.module, good.tensor_map, NULL, NULL, &good.trainer));
  irpass_module_free(good.module);
  good.module = parse(
      "def @main(%x: Tensor[(1), float32], %main: Tensor[(n), float32]) { (exp(%x), concatenate((%main, %x))) }");
  OK(irpass_compile(good.module, NULL, &good.executable));
  OK(irpass_cache_new(good.executable, &good.cache));
  irpass_executable_free(good.executable);
  irpass_module_free(good.module);
  good.module = parse("def @main(%x: Tensor[(1), float32]) { exp(%x) } def @other() { 1 }");
  foreign = irpass_function_expr(irpass_module_function(good.module, 1), 0);
  // An empty graph in opset 21.
  OK(irpass_onnx_split_new("\x08\x08\x3a\x00\x42\x02\x10\x15", 8, NULL, &good.onnx_split));
  OK(irpass_pipeline_parse("dce", &good.pipeline));
  OK(irpass_compile(good.module, NULL, &good.executable));
  OK(irpass_cancel_new(&good.cancel));
  OK(irpass_pattern_parse("?main", &pattern));
  good.pattern = pattern;
  OK(irpass_rules_new(&good.rules));
  OK(irpass_module_match(good.module, pattern, NULL, &good.matches));
  good.match = irpass_matches_get(good.matches, 0);
}

// Gives `call` a name that it knows, an expression of its own function, and a builder with the right thing open.
static void prepare(const char *call) {
  good.name = !strcmp(call, "build_op") ? "exp" : !strcmp(call, "module_transform") ? "dce" : "main";
  good.function = irpass_module_function(good.module, 0);
  good.expr = irpass_function_expr(good.function, 0);
  irpass_builder_free(good.builder);
  OK(irpass_builder_new(good.module, &good.builder));
  if (strncmp(call, "build_", 6)) return;

  irpass_builder *b = good.builder;
  good.function = irpass_builder_function(b);
  good.expr = irpass_build_param(b, "x", good.type);
  if (strstr(call, "end_function") || strstr(call, "recur")) irpass_build_begin_function(b);
  if (strstr(call, "else") || strstr(call, "end_if")) irpass_build_begin_if(b, good.expr);
  if (strstr(call, "end_if")) irpass_build_else(b, good.expr);
  if (strstr(call, "_arm")) irpass_build_begin_match(b, good.expr);
  if (strstr(call, "end_arm")) irpass_build_begin_arm(b, &good.left, scratch, 1);
  CHECK(!irpass_builder_error(b));
}
