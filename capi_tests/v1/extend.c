// Operators and passes of the host's are as good as the built-in ones.
#include "check.h"

static irpass_error *scale(void *user, const irpass_kernel_call *call) {
  (void)user;
  int64_t count = 1;
  for (int axis = 0; axis < call->inputs[0].ndim; axis++) count *= call->inputs[0].shape[axis];
  for (int64_t i = 0; i < count; i++)
    ((float *)call->outputs[0].data)[i] = ((const float *)call->inputs[0].data)[i] * (float)call->attrs[0].number;
  return NULL;
}

static irpass_error *pair_type(void *user, const irpass_type_query *query, irpass_type **result) {
  (void)user;
  if (irpass_type_dtype(query->operands[0]) != IRPASS_FLOAT32) return irpass_error_new(IRPASS_ERROR_TYPE, "floats only");
  return irpass_type_new_tuple(TYPES(query->operands[0], query->operands[0]), result);
}

static irpass_error *expand_powers(void *user, const irpass_expansion *use, irpass_expr *result) {
  (void)user;
  irpass_expr x = use->operands[0], square = irpass_build_op(use->builder, "multiply", EXPRS(x, x), NULL, 0);
  *result = irpass_build_tuple(use->builder, EXPRS(square, irpass_build_op(use->builder, "multiply", EXPRS(square, x), NULL, 0)));
  return NULL;
}

static void register_operators(void) {
  int destroyed = 0;
  irpass_attr_spec by = {.preset = irpass_attr_int("by", 2), .kind = IRPASS_ATTR_FLOAT};
  irpass_op_def scaling = {.size = sizeof scaling, .name = "my.scale", .summary = "Scales.", .operand_count = 1, .attrs = &by,
                           .attr_count = 1, .op_class = IRPASS_CLASS_ELEMENTWISE, .kernel = scale};
  irpass_op_def powers = {.size = sizeof powers, .name = "my.powers", .operand_count = 1, .type_rule = pair_type, .expand = expand_powers};
  OK(irpass_register_op(&scaling));
  OK(irpass_register_op(&powers));
  powers.name = "my.liar", powers.type_rule = NULL;
  OK(irpass_register_op(&powers));

  powers.user = &destroyed, powers.destroy = count_call;
  FAILS(irpass_register_op(&powers), ARGUMENT, "exists already");
  powers.name = "two words";
  FAILS(irpass_register_op(&powers), ARGUMENT, "cannot name");
  powers.name = "my.both", powers.kernel = scale;
  FAILS(irpass_register_op(&powers), ARGUMENT, "not both");
  CHECK(destroyed == 3);
}

static const char program[] = "def @main(%x: Tensor[(2), float32]) { my.scale(my.powers(%x).1 + my.scale(1f), by=10f) }";

static void every_pass_works_on_them(void) {
  const char *pipelines[] = {"", "default, fuse-ops", "fission(parts=2)", "partial-eval, dce", "lazy-gradient-init"};
  irpass_tensor *x = FLOATS(1, 2), *out;
  for (size_t i = 0; i < 2 * COUNT(pipelines); i++) {
    irpass_executable *e = compiled(transformed(parse(program), pipelines[i / 2]), i % 2);
    OK(irpass_run(e, TENSORS(x), &out, 1, NULL));
    CHECK(HOLDS(out, 30, 100));
    irpass_tensor_free(out);
    irpass_executable_free(e);
  }

  irpass_executable *e = compiled(transformed(parse("def @main(%x: Tensor[(2), float32]) { my.powers(%x).1 }"), "gradient(value=false)"), false);
  OK(irpass_run_into(e, TENSORS(x), OUTPUTS(x), NULL));
  CHECK(HOLDS(x, 3, 12));
  irpass_executable_free(e);

  irpass_module *module = parse(program), *result;
  FAILS(irpass_module_transform(module, "gradient", NULL, &result), UNSUPPORTED, "my.scale");
  irpass_module_free(module);
  FAILS(irpass_module_parse("def @main() { my.powers(1) }", &module), TYPE, "my.powers(int32): floats only");
  e = compiled(parse("def @main(%x: Tensor[(2), float32]) { my.liar(%x) }"), true);
  FAILS(irpass_run(e, TENSORS(x), &out, 1, NULL), TYPE, "its expansion gives");
  irpass_executable_free(e);
  irpass_tensor_free(x);
}

static void they_pass_through_onnx(void) {
  irpass_attr_spec attrs[] = {{.preset = irpass_attr_float("by", 2), .kind = IRPASS_ATTR_FLOAT},
                              {.preset = irpass_attr_string("note", ""), .kind = IRPASS_ATTR_STRING},
                              {.preset = irpass_attr_ints("sizes", NULL, 0), .kind = IRPASS_ATTR_INTS},
                              {.preset = irpass_attr_bool("fast", false), .kind = IRPASS_ATTR_BOOL}};
  irpass_op_def dotless = {.size = sizeof dotless, .name = "Scale", .operand_count = 1, .attrs = attrs, .attr_count = 4, .kernel = scale};
  OK(irpass_register_op(&dotless));
  const char *texts[] = {
      "def @main(%x: Tensor[(2), float32], output_tensor_names=[\"out0\"]) { let %p = my.powers(%x); my.scale(%p.0 + %p.1, by=10f) }",
      "def @main(%x: Tensor[(n), float32], output_tensor_names=[\"out0\"]) { Scale(Scale(%x), by=0.5f, note=\"a\", sizes=[3, 4], fast=True) }",
  };
  for (size_t i = 0; i < COUNT(texts); i++) {
    irpass_module *module = parse(texts[i]), *read;
    OK(irpass_module_save(module, "own.onnx", IRPASS_FORMAT_AUTO));
    OK(irpass_module_load("own.onnx", NULL, &read));
    SAME_MODULE(read, texts[i]);
    irpass_module_free(read);
    irpass_module_free(module);
  }
}

// Replaces each call of one operator by a call of another.
static irpass_error *swap_op(void *options, const irpass_visit *visit, irpass_expr *replacement) {
  const irpass_attr *from = options, *to = from + 1;
  const char *op = irpass_expr_op(visit->function, visit->expr);
  if (op && !strcmp(op, from->string)) *replacement = irpass_build_op(visit->builder, to->string, visit->operands, visit->operand_count, NULL, 0);
  return NULL;
}

static irpass_error *swap(void *user, const irpass_pass_call *call, irpass_module **result) {
  (void)user;
  return irpass_module_mutate(call->module, NULL, swap_op, (void *)call->options, result);
}

static void a_pass_joins_pipelines_and_is_verified(void) {
  irpass_attr_spec options[] = {{.preset.name = "from", .kind = IRPASS_ATTR_STRING, .required = true},
                                {.preset = irpass_attr_string("to", "nn.relu"), .kind = IRPASS_ATTR_STRING}};
  irpass_pass_def def = {.size = sizeof def, .name = "swap", .options = options, .option_count = 2, .run = swap};
  OK(irpass_register_pass(&def));
  FAILS(irpass_register_pass(&def), ARGUMENT, "exists already");

  irpass_module *module = transformed(parse("def @main(%x: Tensor[(9), float32]) { abs(exp(%x)) }"), "dce, swap(from=abs)"), *result;
  SAME_MODULE(module, "def @main(%x: Tensor[(9), float32]) { nn.relu(exp(%x)) }");
  irpass_pipeline_options verify = {.size = sizeof verify, .verify = true};
  FAILS(irpass_module_transform(module, "cse, swap(from=exp, to=tanh), dce", &verify, &result), PASS, "the pass `swap`");
  FAILS(irpass_module_transform(module, "swap", NULL, &result), SYNTAX, "needs the option `from`");
  irpass_module_free(module);
}

// Gives each vector parameter a leading axis, and counts the visits.
static irpass_error *lift_vectors(void *visits, const irpass_visit *visit, irpass_expr *replacement) {
  count_call(visits);
  const irpass_node *node;
  OK(irpass_expr_node(visit->function, visit->expr, &node));
  if (node->kind == IRPASS_NODE_PARAM && irpass_type_rank(node->type) == 1) {
    irpass_type *lifted;
    OK(irpass_type_new_tensor(IRPASS_FLOAT32, (int64_t[]){1, irpass_type_dim(node->type, 0)}, NULL, 2, &lifted));
    *replacement = irpass_build_param(visit->builder, node->name, lifted);
    irpass_type_free(lifted);
  } else if (node->kind == IRPASS_NODE_OP) {
    *replacement = irpass_build_like(visit->builder, visit->function, visit->expr, visit->operands, visit->operand_count);
  }
  return NULL;
}

static void a_mutator_replaces_parameters_everywhere(void) {
#define PROGRAM(T)                                                                                       \
  "def @main(%c: bool, %x: " T ") { %0 = exp(%x); if (%c) { @twice(%0) } else { fn (%a: " T ") { %a * %0 }(%0) } }" \
  "def @twice(%v: " T ") { %v + %v }"
  irpass_module *module = parse(PROGRAM("Tensor[(3), float32]")), *lifted;
  int visits = 0;
  OK(irpass_module_mutate(module, NULL, lift_vectors, &visits, &lifted));
  SAME_MODULE(lifted, PROGRAM("Tensor[(1, 3), float32]"));
  CHECK((size_t)visits == irpass_function_expr_count(irpass_module_function(module, 0)) + irpass_function_expr_count(irpass_module_function(module, 1)));
  irpass_module_free(lifted);
  FAILS(irpass_module_mutate(module, "twice", lift_vectors, &visits, &lifted), TYPE, "@twice is used as");
  irpass_module_free(module);
}

static void the_catalog_lists_them(void) {
  irpass_catalog *catalog;
  OK(irpass_catalog_new(&catalog));
  size_t i = 0;
  while (strcmp(catalog->ops[i]->name, "my.scale")) CHECK(++i < catalog->op_count);
  const irpass_op_info *op = catalog->ops[i];
  CHECK(op->op_class == IRPASS_CLASS_ELEMENTWISE && !op->has_gradient && op->attrs[0].preset.number == 2);
  SAME_TEXT(op->attrs[0].description, "by: a number; by default 2f");
  const irpass_pass_info *pass = catalog->passes[catalog->pass_count - 1];
  SAME_TEXT(pass->name, "swap");
  CHECK(pass->option_count == 2 && pass->options[0].required && !pass->options[1].required);
  irpass_catalog_free(catalog);
}

int main(void) {
  register_operators();
  every_pass_works_on_them();
  they_pass_through_onnx();
  a_pass_joins_pipelines_and_is_verified();
  a_mutator_replaces_parameters_everywhere();
  the_catalog_lists_them();
  return 0;
}
