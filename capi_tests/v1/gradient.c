// Gradients of the host's: for its own operator, in the place of a built-in one, and in every mode.
#include "check.h"

static irpass_error *cube(void *user, const irpass_kernel_call *call) {
  (void)user;
  const float *x = call->inputs[0].data;
  float *y = call->outputs[0].data;
  for (int64_t i = 0; i < call->inputs[0].shape[0]; i++) y[i] = x[i] * x[i] * x[i];
  return NULL;
}

static irpass_expr times(irpass_builder *builder, irpass_expr a, irpass_expr b) {
  return irpass_build_op(builder, "multiply", EXPRS(a, b), NULL, 0);
}

static irpass_error *cube_gradient(void *user, const irpass_backward *backward, irpass_expr *gradient) {
  (void)user;
  irpass_builder *builder = backward->builder;
  irpass_expr x = backward->operands[0], three = irpass_build_scalar(builder, IRPASS_FLOAT32, 3);
  *gradient = times(builder, backward->result_gradient, times(builder, three, times(builder, x, x)));
  return NULL;
}

static irpass_error *straight_through(void *user, const irpass_backward *backward, irpass_expr *gradient) {
  (void)user;
  *gradient = backward->result_gradient;
  return NULL;
}

static irpass_error *second_operand_only(void *user, const irpass_backward *backward, irpass_expr *gradient) {
  return backward->operand == 1 ? straight_through(user, backward, gradient) : NULL;
}

static irpass_error *wrong_type(void *user, const irpass_backward *backward, irpass_expr *gradient) {
  (void)user;
  *gradient = irpass_build_scalar(backward->builder, IRPASS_FLOAT32, 1);
  return NULL;
}

static irpass_error *refuse(void *user, const irpass_backward *backward, irpass_expr *gradient) {
  (void)user, (void)backward, (void)gradient;
  return irpass_error_new(IRPASS_ERROR_CALLBACK, "not today");
}

static irpass_module *program(const char *body) {
  char text[200];
  snprintf(text, sizeof text, "def @main(%%x: Tensor[(2), float32]) { %s }", body);
  return parse(text);
}

// Whether the one result is (a, b) where every input is (1, 2).
static bool gives(const char *body, const char *pipeline, float a, float b) {
  irpass_executable *executable = compiled(transformed(program(body), pipeline), false);
  irpass_tensor *x = FLOATS(1, 2), *result;
  OK(irpass_run(executable, (const irpass_tensor *[]){x, x}, irpass_executable_input_count(executable), &result, 1, NULL));
  bool same = HOLDS(result, a, b);
  irpass_tensor_free(x);
  irpass_tensor_free(result);
  irpass_executable_free(executable);
  return same;
}

static irpass_error *differentiate(const char *body) {
  irpass_module *module = program(body), *gradient;
  irpass_error *error = irpass_module_transform(module, "gradient", NULL, &gradient);
  irpass_module_free(module);
  irpass_module_free(gradient);
  return error;
}

int main(void) {
  OK(irpass_register_op(&(irpass_op_def){.size = sizeof(irpass_op_def), .name = "acme.cube", .operand_count = 1, .kernel = cube}));
  FAILS(differentiate("acme.cube(%x)"), UNSUPPORTED, "acme.cube has no gradient");
  CHECK(gives("%x * stop_gradient(acme.cube(%x))", "gradient(value=false)", 1, 8));

  OK(irpass_register_gradient("acme.cube", cube_gradient, NULL, NULL));
  CHECK(gives("acme.cube(%x)", "gradient(value=false)", 3, 12));
  CHECK(gives("acme.cube(%x)", "gradient(value=false, mode=higher-order)", 3, 12));
  CHECK(gives("acme.cube(%x)", "gradient(value=false), gradient(value=false)", 6, 12));
  CHECK(gives("acme.cube(%x)", "jvp(value=false)", 3, 24));

  int destroyed = 0;
  OK(irpass_register_gradient("round", straight_through, &destroyed, count_call));
  CHECK(gives("round(%x) * %x", "gradient(value=false)", 2, 4));
  CHECK(destroyed == 0);
  OK(irpass_register_gradient("round", NULL, NULL, NULL));
  CHECK(destroyed == 1);
  CHECK(gives("round(%x) * %x", "gradient(value=false)", 1, 2));

  OK(irpass_register_gradient("maximum", second_operand_only, NULL, NULL));
  CHECK(gives("maximum(%x * 9f, %x * 2f)", "gradient(value=false)", 2, 2));

  OK(irpass_register_gradient("exp", wrong_type, NULL, NULL));
  FAILS(differentiate("exp(%x)"), TYPE, "operand 1 of exp must be Tensor[(2), float32]");
  OK(irpass_register_gradient("exp", refuse, NULL, NULL));
  FAILS(differentiate("exp(%x)"), CALLBACK, "the gradient of exp: not today");
  FAILS(irpass_register_gradient("exb", refuse, &destroyed, count_call), SYNTAX, "did you mean `exp`");
  CHECK(destroyed == 2);
  return 0;
}
