// Regions become code and are loaded again: who owns what, and what goes wrong.
#include "v1/check.h"

static int loads, loaders_ended, kernels_ended;

// The code is the one constant of a region of `npu`.
static irpass_error* compile(void* user, const irpass_backend_call* call, irpass_tensor** code) {
  if (strcmp(call->name, "npu")) return NULL;
  SAME_TEXT(call->symbol, "scale");
  const irpass_function* region = irpass_module_find_function(call->module, "main");
  for (size_t i = 0; i < irpass_function_expr_count(region); i++) {
    const irpass_node* node;
    OK(irpass_expr_node(region, irpass_function_expr(region, i), &node));
    if (node->kind != IRPASS_NODE_CONSTANT) continue;
    OK(irpass_tensor_new(IRPASS_UINT8, SHAPE(sizeof(float)), irpass_tensor_const_data(node->constant), code));
  }
  return user ? irpass_error_new(IRPASS_ERROR_LIMIT, user) : NULL;
}

static irpass_error* compile_to_floats(void* user, const irpass_backend_call* call, irpass_tensor** code) {
  (void)user, (void)call;
  *code = FLOATS(1);
  return NULL;
}

static irpass_error* scale(void* factor, const irpass_kernel_call* call) {
  CHECK(call->input_count == 1 && call->output_count == 1);
  const float* x = call->inputs[0].data;
  for (int64_t i = 0; i < call->inputs[0].shape[0]; i++) ((float*)call->outputs[0].data)[i] = x[i] * *(float*)factor;
  return NULL;
}

static void unload(void* factor) { free(factor), kernels_ended++; }

static irpass_error* load(void* user, const irpass_code_call* call, irpass_host_kernel* kernel) {
  (void)user;
  SAME_TEXT(call->target, "npu");
  SAME_TEXT(call->symbol, "scale");
  CHECK(call->size == sizeof(float));
  *kernel = (irpass_host_kernel){NULL, scale, memcpy(malloc(call->size), call->data, call->size), unload};
  loads++;
  return NULL;
}

static irpass_error* load_and_fail(void* user, const irpass_code_call* call, irpass_host_kernel* kernel) {
  OK(load(user, call, kernel));
  return irpass_error_new(IRPASS_ERROR_MEMORY, "the device is full");
}

static irpass_error* load_nothing(void* user, const irpass_code_call* call, irpass_host_kernel* kernel) {
  (void)user, (void)call, (void)kernel;
  return NULL;
}

static irpass_error* compile_with(irpass_module* module, irpass_code_loader loading, irpass_executable** out) {
  irpass_loader loader = {"npu", loading, &loaders_ended, count_call};
  irpass_compile_options options = {.size = sizeof options, .loaders = &loader, .loader_count = 1};
  return irpass_compile(module, &options, out);
}

static void check_and_free(irpass_executable* executable) {
  irpass_tensor *x = FLOATS(1, 2), *result;
  OK(irpass_run(executable, TENSORS(x), &result, 1, NULL));
  CHECK(HOLDS(result, -9, -18));
  irpass_tensor_free(x), irpass_tensor_free(result), irpass_executable_free(executable);
}

int main(void) {
  irpass_module *made, *module = parse(
                           "def @scale(%x: Tensor[(n), float32], Compiler=\"npu\") { %x * 3f }"
                           "def @flip(%x: Tensor[(n), float32], Compiler=\"dsp\") { -%x }"
                           "def @main(%x: Tensor[(m), float32]) { @scale(@flip(@scale(%x))) }");
  FAILS(irpass_module_precompile(module, compile, "too large", &made), LIMIT, "@scale: too large");
  FAILS(irpass_module_precompile(module, compile_to_floats, NULL, &made), ARGUMENT, "a vector of uint8");
  OK(irpass_module_precompile(module, compile, NULL, &made));
  CHECK(!irpass_module_find_function(made, "scale") && irpass_module_find_function(made, "flip"));
  OK(irpass_module_save(made, "compiled.onnx", IRPASS_FORMAT_AUTO));
  irpass_module_free(made), irpass_module_free(module);
  OK(irpass_module_load("compiled.onnx", NULL, &module));

  irpass_executable* executable;
  FAILS(irpass_compile(module, NULL, &executable), UNSUPPORTED, "`scale` is code for `npu`, which has no loader");
  OK(compile_with(module, load, &executable));
  CHECK(loads == 1 && loaders_ended == 1 && kernels_ended == 0);
  check_and_free(executable);
  CHECK(kernels_ended == 1);

  OK(irpass_register_loader("npu", load, &loaders_ended, count_call));
  FAILS(compile_with(module, load_and_fail, &executable), MEMORY, "loading `scale`: the device is full");
  FAILS(compile_with(module, load_nothing, &executable), ARGUMENT, "`kernel` is NULL");
  CHECK(loaders_ended == 3 && kernels_ended == 2);
  OK(irpass_compile(module, NULL, &executable));
  OK(irpass_register_loader("npu", NULL, NULL, NULL));
  CHECK(loaders_ended == 4);
  check_and_free(executable);
  FAILS(irpass_compile(module, NULL, &executable), UNSUPPORTED, "no loader");
  irpass_module_free(module);
}
