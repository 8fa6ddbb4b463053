// Running, on the executor and on the evaluator: ports, results, stats, limits and the host's kernels and back ends.
#include "check.h"

static void ports_results_and_open_shapes(bool reference) {
  irpass_executable *e = compiled(parse("def @main(%t: (Tensor[(n), float32], Tensor[(n), float32])) { (%t.0 + %t.1, (sum(%t.0),)) }"), reference);
  CHECK(irpass_executable_input_count(e) == 2 && irpass_executable_output_count(e) == 2 && !irpass_executable_input(e, 2));
  SAME_TEXT(irpass_executable_input(e, 1)->name, "t.1");
  SAME_TEXT(irpass_executable_output(e, 1)->name, "out1");
  SAME_TEXT(irpass_type_dim_name(irpass_executable_output(e, 0)->type, 0), "n");

  irpass_tensor *two = FLOATS(1, 2), *three = FLOATS(1, 2, 3), *out[2], *again[2];
  OK(irpass_run(e, TENSORS(two, two), out, 2, NULL));
  OK(irpass_run(e, TENSORS(three, three), again, 2, NULL));
  CHECK(HOLDS(out[0], 2, 4) && HOLDS(out[1], 3) && HOLDS(again[0], 2, 4, 6));

  OK(irpass_run_into(e, TENSORS(two, out[0]), OUTPUTS(two, out[1]), NULL));
  CHECK(HOLDS(two, 3, 6) && HOLDS(out[1], 3));
  FAILS(irpass_run_into(e, TENSORS(two, two), OUTPUTS(three, out[1]), NULL), ARGUMENT, "output 0 must be");
  for (int i = 0; i < 2; i++) irpass_tensor_free(out[i]), irpass_tensor_free(again[i]);

  FAILS(irpass_run(e, TENSORS(two, three), out, 2, NULL), ARGUMENT, "n = 2");
  CHECK(!out[0] && !out[1]);
  FAILS(irpass_run(e, TENSORS(two), out, 2, NULL), ARGUMENT, "takes 2 inputs");
  FAILS(irpass_run(e, TENSORS(two, two), out, 1, NULL), ARGUMENT, "gives 2 outputs");
  FAILS(irpass_run(e, TENSORS(two, NULL), out, 2, NULL), ARGUMENT, "`inputs[1]` is NULL");

  irpass_tensor_map *inputs;
  OK(irpass_tensor_map_new(&inputs));
  OK(irpass_tensor_map_set(inputs, "t.1", three));
  OK(irpass_executable_random_inputs(e, 1, inputs));
  CHECK(irpass_tensor_shape(irpass_tensor_map_get(inputs, "t.0"))[0] == 3 && HOLDS(irpass_tensor_map_get(inputs, "t.1"), 1, 2, 3));
  irpass_tensor_map_free(inputs);
  irpass_tensor_free(two);
  irpass_tensor_free(three);
  irpass_executable_free(e);
}

static void a_result_shares_its_elements_with_nothing(bool reference, const char *text) {
  irpass_executable *e = compiled(parse(text), reference);
  irpass_tensor *x = FLOATS(1), *out[3];
  for (int round = 0; round < 2; round++) {
    OK(irpass_run(e, TENSORS(x), out, 3, NULL));
    for (int i = 0; i < 3; i++) {
      CHECK(HOLDS(out[i], 1));
      *(float *)irpass_tensor_data(out[i]) = 9;
    }
    for (int i = 0; i < 3; i++) irpass_tensor_free(out[i]);
  }
  irpass_tensor_free(x);
  irpass_executable_free(e);
}

static void a_run_keeps_to_its_memory_limit(bool reference) {
  irpass_executable *e = compiled(parse("def @main(%x: Tensor[(1), float32]) { exp(broadcast_to(%x, shape=[1000])) }"), reference);
  irpass_tensor *x = FLOATS(0), *out;
  irpass_stats *stats;
  irpass_run_options options = {.size = sizeof options, .stats = &stats, .profile = !reference};
  OK(irpass_run(e, TENSORS(x), &out, 1, &options));
  irpass_tensor_free(out);
  CHECK(stats->peak_bytes >= 4000 && stats->allocated_bytes >= stats->peak_bytes);
  CHECK(reference ? !stats->profile_text : strstr(stats->profile_text, stats->profile[0]->name) && stats->profile[0]->calls == 1);
  options = (irpass_run_options){.size = sizeof options, .memory_limit = stats->peak_bytes};
  irpass_stats_free(stats);
  OK(irpass_run(e, TENSORS(x), &out, 1, &options));
  irpass_tensor_free(out);
  options.memory_limit--;
  FAILS(irpass_run(e, TENSORS(x), &out, 1, &options), MEMORY, "memory limit");
  irpass_tensor_free(x);
  irpass_executable_free(e);
}

static irpass_error *add_hundred(void *user, const irpass_kernel_call *call) {
  (void)user;
  const irpass_dltensor *in = &call->inputs[0], *out = &call->outputs[0];
  CHECK(call->input_count == 1 && call->output_count == 1 && in->dtype == IRPASS_FLOAT32 && in->ndim == 1 && in->strides[0] == 1);
  for (int64_t i = 0; i < out->shape[0]; i++) ((float *)out->data)[i] = ((const float *)in->data)[i] + 100;
  return NULL;
}

static void the_hosts_kernel_runs_in_place_of_a_function(void) {
  irpass_module *module = parse("def @other(%x: Tensor[(2), float32]) { -fn (%a: Tensor[(2), float32], Composite=\"mine\") { exp(%a) }(%x) }");
  int destroyed = 0;
  irpass_host_kernel kernels[] = {{"mine", add_hundred, &destroyed, count_call}, {NULL, add_hundred, &destroyed, count_call}};
  irpass_compile_options options = {.size = sizeof options, .entry = "other", .threads = 1, .kernels = kernels, .kernel_count = 1};
  irpass_executable *e;
  OK(irpass_compile(module, &options, &e));
  irpass_tensor *x = FLOATS(1, 2);
  OK(irpass_run_into(e, TENSORS(x), OUTPUTS(x), NULL));
  CHECK(HOLDS(x, -101, -102) && destroyed == 0);
  irpass_executable_free(e);
  CHECK(destroyed == 1);
  options.kernel_count = 2;
  FAILS(irpass_compile(module, &options, &e), ARGUMENT, "`name` is NULL");
  CHECK(destroyed == 3);
  FAILS(irpass_compile(module, NULL, &e), ARGUMENT, "no @main");
  irpass_tensor_free(x);
  irpass_module_free(module);
}

static int kernel_calls;

static irpass_error *add_hundred_and_count(void *user, const irpass_kernel_call *call) {
  kernel_calls++;
  return add_hundred(user, call);
}

// Takes the functions that add the constant 100, and declines the others.
static irpass_error *compile_if_hundred(void *offers, const irpass_backend_call *call, irpass_host_kernel *made) {
  count_call(offers);
  if (strcmp(call->name, "shift")) return NULL;
  irpass_pattern *pattern;
  irpass_matches *matches;
  OK(irpass_pattern_parse("add(var, const(100))", &pattern));
  OK(irpass_module_match(call->module, pattern, NULL, &matches));
  if (irpass_matches_count(matches)) *made = (irpass_host_kernel){.kernel = add_hundred_and_count};
  irpass_matches_free(matches);
  irpass_pattern_free(pattern);
  return NULL;
}

static void a_back_end_compiles_what_was_offloaded(void) {
  irpass_module *module = transformed(parse("def @main(%x: Tensor[(2), float32]) { -(%x + 100f + 5f + 100f) }"),
                                      "offload(target=npu, text='pattern shift = add(_, const);')");
  int offers = 0;
  irpass_compile_options options = {.size = sizeof options, .backend = compile_if_hundred, .backend_user = &offers};
  irpass_executable *e;
  OK(irpass_compile(module, &options, &e));
  irpass_module_free(module);
  irpass_tensor *x = FLOATS(1, 2);
  OK(irpass_run_into(e, TENSORS(x), OUTPUTS(x), NULL));
  // The region, and then the three functions inside it.
  CHECK(offers == 4 && kernel_calls == 2 && HOLDS(x, -206, -207));
  irpass_tensor_free(x);
  irpass_executable_free(e);
}

int main(void) {
  for (int reference = 0; reference < 2; reference++) {
    ports_results_and_open_shapes(reference);
    a_result_shares_its_elements_with_nothing(reference, "def @main(%x: Tensor[(1), float32]) { (%x, %x, 1f) }");
    a_result_shares_its_elements_with_nothing(reference, "def @main(%x: Tensor[(1), float32]) { if (sum(%x) > 0f) { (%x, %x, 1f) } else { (%x, -%x, 2f) } }");
    a_run_keeps_to_its_memory_limit(reference);
  }
  the_hosts_kernel_runs_in_place_of_a_function();
  a_back_end_compiles_what_was_offloaded();
  return 0;
}
