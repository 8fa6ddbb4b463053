// What every test needs. A test prints only to say why it fails.
#ifndef CHECK_H
#define CHECK_H

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <irpass.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

// An array and its count, as two arguments.
#define ARRAY(type, ...) (type[]){__VA_ARGS__}, COUNT(((type[]){__VA_ARGS__}))
#define EXPRS(...) ARRAY(irpass_expr, __VA_ARGS__)
#define ATTRS(...) ARRAY(irpass_attr, __VA_ARGS__)
#define SHAPE(...) ARRAY(int64_t, __VA_ARGS__)
#define TYPES(...) ARRAY(const irpass_type *, __VA_ARGS__)
#define TENSORS(...) ARRAY(const irpass_tensor *, __VA_ARGS__)
#define OUTPUTS(...) ARRAY(irpass_tensor *, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, #condition, "does not hold"))
// The call succeeds.
#define OK(call) check_ok(__FILE__, __LINE__, #call, call)
// The call fails with IRPASS_ERROR_`code`, and its text holds `words`.
#define FAILS(call, code, words) check_fails(__FILE__, __LINE__, #call, call, IRPASS_ERROR_##code, words)
#define SAME_TEXT(a, b) check_text(__FILE__, __LINE__, a, b)
// The module is the one that `text` spells.
#define SAME_MODULE(module, text) check_module(__FILE__, __LINE__, module, text)

static inline void fail_at(const char *file, int line, const char *what, const char *why) {
  fprintf(stderr, "%s:%d: %s: %s\n", file, line, what, why);
  exit(1);
}

static inline void check_ok(const char *file, int line, const char *call, irpass_error *error) {
  if (error) fail_at(file, line, call, irpass_error_text(error));
}

static inline void check_fails(const char *file, int line, const char *call, irpass_error *error, irpass_code code,
                               const char *words) {
  if (!error) fail_at(file, line, call, "did not fail");
  if (irpass_error_code(error) != code || !strstr(irpass_error_text(error), words)) {
    fprintf(stderr, "wanted code %u and \"%s\", not code %u\n", code, words, irpass_error_code(error));
    fail_at(file, line, call, irpass_error_text(error));
  }
  irpass_error_free(error);
}

static inline void check_text(const char *file, int line, const char *given, const char *wanted) {
  if (!given || strcmp(given, wanted)) fail_at(file, line, wanted, given ? given : "NULL");
}

static inline irpass_module *parse(const char *text) {
  irpass_module *module;
  OK(irpass_module_parse(text, &module));
  return module;
}

static inline void check_module(const char *file, int line, const irpass_module *module, const char *text) {
  irpass_module *wanted = parse(text);
  char *difference, *printed;
  OK(irpass_module_difference(module, wanted, &difference));
  if (difference) {
    OK(irpass_module_print(module, IRPASS_FORMAT_RELAY, &printed));
    fail_at(file, line, difference, printed);
  }
  irpass_module_free(wanted);
}

static inline irpass_type *parse_type(const char *text) {
  irpass_type *type;
  OK(irpass_type_parse(text, NULL, &type));
  return type;
}

// Frees `module`, and gives what the passes make of it.
static inline irpass_module *transformed(irpass_module *module, const char *pipeline) {
  irpass_module *result;
  OK(irpass_module_transform(module, pipeline, &(irpass_pipeline_options){.size = sizeof(irpass_pipeline_options), .verify = true}, &result));
  irpass_module_free(module);
  return result;
}

// Frees `module`.
static inline irpass_executable *compiled(irpass_module *module, bool reference) {
  irpass_compile_options options = {.size = sizeof options, .reference = reference};
  irpass_executable *executable;
  OK(irpass_compile(module, &options, &executable));
  irpass_module_free(module);
  return executable;
}

// FLOATS(1, 2, 3) is a new float32 vector.
#define FLOATS(...) float_vector(ARRAY(float, __VA_ARGS__))

static inline irpass_tensor *float_vector(const float *values, size_t count) {
  irpass_tensor *tensor;
  OK(irpass_tensor_new(IRPASS_FLOAT32, SHAPE((int64_t)count), values, &tensor));
  return tensor;
}

// Whether a float32 tensor has about these elements.
#define HOLDS(tensor, ...) holds_floats(tensor, ARRAY(float, __VA_ARGS__))

static inline bool holds_floats(const irpass_tensor *tensor, const float *values, size_t count) {
  const float *elements = irpass_tensor_data(tensor);
  bool same = irpass_tensor_dtype(tensor) == IRPASS_FLOAT32 && irpass_tensor_byte_size(tensor) == count * sizeof *values;
  for (size_t i = 0; same && i < count; i++) same = fabsf(elements[i] - values[i]) <= 1e-5f * (1 + fabsf(values[i]));
  return same;
}

// A destructor that counts its calls in an int.
static inline void count_call(void *counter) { ++*(int *)counter; }

#endif
