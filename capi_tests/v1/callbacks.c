// Every kind of callback calls back in, and fails at its n-th call for every n. The failure comes out whole, and
// valgrind sees that nothing leaks.
#include "check.h"

static int calls, failing_call;
static bool calling_back;

static irpass_error *tick(void) {
  if (++calls == failing_call) return irpass_error_new(IRPASS_ERROR_LIMIT, "injected");
  if (calling_back) irpass_executable_free(compiled(transformed(parse("def @main() { 1 }"), "dce"), true));
  return NULL;
}

static irpass_error *type_rule(void *user, const irpass_type_query *query, irpass_type **result) {
  (void)user;
  OK(irpass_type_share(query->operands[0], result));
  return tick();
}

static irpass_error *kernel(void *user, const irpass_kernel_call *call) {
  (void)user;
  *(float *)call->outputs[0].data = *(const float *)call->inputs[0].data + 1;
  return tick();
}

static irpass_error *expand(void *user, const irpass_expansion *use, irpass_expr *result) {
  (void)user;
  *result = irpass_build_op(use->builder, "my.next", use->operands, 1, NULL, 0);
  return tick();
}

static irpass_error *mutator(void *user, const irpass_visit *visit, irpass_expr *replacement) {
  (void)user, (void)visit, (void)replacement;
  return tick();
}

static irpass_error *pass(void *user, const irpass_pass_call *call, irpass_module **result) {
  irpass_error *error = irpass_module_mutate(call->module, NULL, mutator, user, result);
  return error ? error : tick();
}

static irpass_error *hook(void *user, const irpass_pass_event *event) {
  (void)user, (void)event;
  return tick();
}

static irpass_error *writer(void *user, const void *data, size_t size) {
  (void)user, (void)data, (void)size;
  return tick();
}

static irpass_error *predicate(void *user, const irpass_candidate *candidate, bool *accept) {
  (void)user, (void)candidate;
  *accept = true;
  return tick();
}

static irpass_error *rewriter(void *user, const irpass_rewrite_call *call, irpass_expr *replacement) {
  (void)user;
  *replacement = irpass_build_op(call->builder, "my.next", EXPRS(irpass_match_expr(call->matched, "x")), NULL, 0);
  return tick();
}

static irpass_error *gradient_rule(void *user, const irpass_backward *backward, irpass_expr *gradient) {
  (void)user;
  *gradient = backward->result_gradient;
  return tick();
}

static irpass_error *backend(void *destroyed, const irpass_backend_call *call, irpass_host_kernel *made) {
  (void)call;
  // Its destructor counts back up, whether or not this fails.
  --*(int *)destroyed;
  *made = (irpass_host_kernel){NULL, kernel, destroyed, count_call};
  return tick();
}

static irpass_error *job_of_rules(bool reference) {
  irpass_module *module = parse("def @main(%x: Tensor[(1), float32]) { abs(abs(%x)) }"), *steps[3] = {NULL};
  irpass_pattern *plain, *tested, *next;
  irpass_rules *rules;
  int destroyed = 0;
  OK(irpass_pattern_parse("abs(?x)", &plain));
  OK(irpass_pattern_parse("my.next(_)", &next));
  OK(irpass_pattern_where(plain, predicate, &destroyed, count_call, &tested));
  OK(irpass_rules_new(&rules));
  OK(irpass_rules_add_callback(rules, "swap", tested, rewriter, &destroyed, count_call));
  OK(irpass_rules_add_pattern(rules, "next", next));
  OK(irpass_rules_add_check(rules, "next", predicate, &destroyed, count_call));

  irpass_executable *executable = NULL;
  irpass_tensor *x = FLOATS(1), *out[2] = {NULL};
  irpass_compile_options options = {.size = sizeof options, .reference = reference, .backend = backend, .backend_user = &destroyed};
  irpass_error *error = irpass_module_rewrite(module, rules, NULL, &steps[0]);
  if (!error) error = irpass_module_transform(steps[0], "gradient", NULL, &steps[1]);
  if (!error) error = irpass_module_partition(steps[1], rules, NULL, &steps[2]);
  if (!error) error = irpass_compile(steps[2], &options, &executable);
  if (!error) error = irpass_run(executable, TENSORS(x), out, 2, NULL);
  CHECK(error || (HOLDS(out[0], 3) && HOLDS(out[1], 1)));
  irpass_tensor_free(x), irpass_tensor_free(out[0]), irpass_tensor_free(out[1]);
  irpass_pattern_free(plain), irpass_pattern_free(tested), irpass_pattern_free(next);
  for (size_t i = 0; i < COUNT(steps); i++) irpass_module_free(steps[i]);
  irpass_module_free(module);
  irpass_executable_free(executable);
  irpass_rules_free(rules);
  CHECK(destroyed == 3);
  return error;
}

static irpass_error *job_of_passes(bool reference) {
  irpass_module *module = NULL, *passed = NULL;
  irpass_executable *executable = NULL;
  irpass_tensor *x = FLOATS(1), *out = NULL;
  int destroyed = 0, taken = 0;
  irpass_pipeline_options hooks = {.size = sizeof hooks, .before_pass = hook, .after_pass = hook};
  irpass_host_kernel mine = {"mine", kernel, &destroyed, count_call};
  irpass_compile_options options = {.size = sizeof options, .threads = 1, .reference = reference, .kernels = &mine, .kernel_count = 1};

  irpass_error *error = irpass_module_parse(
      "def @main(%x: Tensor[(1), float32]) { my.defined(fn (%a: Tensor[(1), float32], Composite=\"mine\") { %a + 1f }(%x)) }", &module);
  if (!error) error = irpass_module_transform(module, "mine", &hooks, &passed);
  if (!error) error = irpass_module_write(passed, IRPASS_FORMAT_RELAY, writer, NULL);
  if (!error) taken = 1, error = irpass_compile(passed, &options, &executable);
  if (!error) error = irpass_run(executable, TENSORS(x), &out, 1, NULL);
  CHECK(error || HOLDS(out, 3));
  irpass_tensor_free(x);
  irpass_tensor_free(out);
  irpass_module_free(module);
  irpass_executable_free(executable);
  irpass_module_free(passed);
  CHECK(destroyed == taken);
  return error;
}

// What a callback may not do with its builder.
static irpass_error *misuse(void *way, const irpass_visit *visit, irpass_expr *replacement) {
  irpass_builder *b = visit->builder;
  irpass_module *module;
  switch (*(int *)way) {
    case 0: *replacement = visit->expr; break;
    case 1: irpass_build_begin_function(b); break;
    case 2: irpass_build_define(b, "f", irpass_build_tuple(b, NULL, 0), NULL); break;
    case 3: irpass_builder_free(b); return irpass_builder_finish(b, &module);
    default: irpass_build_param(b, "extra", irpass_expr_type(visit->function, visit->expr));
  }
  return NULL;
}

int main(void) {
  irpass_op_def op = {.size = sizeof op, .name = "my.next", .operand_count = 1, .type_rule = type_rule, .kernel = kernel};
  OK(irpass_register_op(&op));
  op.name = "my.defined", op.kernel = NULL, op.expand = expand;
  OK(irpass_register_op(&op));
  OK(irpass_register_pass(&(irpass_pass_def){.size = sizeof(irpass_pass_def), .name = "mine", .run = pass}));
  OK(irpass_register_gradient("my.next", gradient_rule, NULL, NULL));

  for (int way = 0; way < 4; way++) {
    irpass_error *(*job)(bool) = way < 2 ? job_of_passes : job_of_rules;
    bool reference = way % 2;
    calls = failing_call = 0, calling_back = true;
    OK(job(reference));
    calling_back = false;
    int total = calls, reported = 0;
    for (failing_call = 1; failing_call <= total; failing_call++) {
      calls = 0;
      // Where irpass was only trying something, it asks again, and the job ends with the right result.
      irpass_error *error = job(reference);
      CHECK(!error || (irpass_error_code(error) == IRPASS_ERROR_LIMIT && strstr(irpass_error_text(error), "injected")));
      reported += error != NULL;
      irpass_error_free(error);
    }
    CHECK(total >= 10 && reported > total / 2);
  }

  const char *complaints[] = {"another function", "left a branch", "cannot change the module", "cannot be finished", "cannot be added"};
  irpass_module *module = parse("def @main(%x: float32) { -%x }"), *result;
  for (int way = 0; way < 5; way++) FAILS(irpass_module_mutate(module, "main", misuse, &way, &result), ARGUMENT, complaints[way]);
  irpass_module_free(module);
  return 0;
}
