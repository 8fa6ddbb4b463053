// The system refuses threads, or memory for a stack. This program's `pthread_create` and `mmap` stand in for the C library's.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#include "check.h"

// Large enough that a run asks for the executor's own threads.
#define LARGE 200000
#define DEPTH 400

static int threads_left, threads_refused;
static bool refusing_maps;

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
  int (*real)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
  *(void **)&real = dlsym(RTLD_NEXT, "pthread_create");
  if (threads_left == 0) return threads_refused++, EAGAIN;
  threads_left--;
  return real(thread, attributes, start, argument);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  void *(*real)(void *, size_t, int, int, int, off_t);
  *(void **)&real = dlsym(RTLD_NEXT, "mmap");
  if (refusing_maps) return errno = ENOMEM, MAP_FAILED;
  return real(address, size, protection, flags, file, offset);
}

static void the_caller_works_alone_without_threads(int granted) {
  irpass_module *module = parse("def @main(%x: Tensor[(200000), float32]) { %x + 1f }");
  irpass_executable *executable;
  irpass_tensor *x;
  threads_left = granted, threads_refused = 0;
  OK(irpass_compile(module, &(irpass_compile_options){.size = sizeof(irpass_compile_options), .threads = 4}, &executable));
  OK(irpass_tensor_new(IRPASS_FLOAT32, SHAPE(LARGE), NULL, &x));
  for (int round = 0; round < 2; round++) OK(irpass_run_into(executable, TENSORS(x), OUTPUTS(x), NULL));
  for (int i = 0; i < LARGE; i++) CHECK(((float *)irpass_tensor_data(x))[i] == 2);
  CHECK(threads_refused > 0);
  irpass_tensor_free(x);
  irpass_executable_free(executable);
  irpass_module_free(module);
}

// Deep nesting needs a further stack, and the code that maps one panics when it cannot.
static void *a_panic_is_an_error(void *unused) {
  static char text[32 + DEPTH * 5] = "def @main(%x: float32) { ";
  for (int level = 0; level < DEPTH; level++) strcat(text, "abs(");
  strcat(text, "%x");
  for (int level = 0; level < DEPTH; level++) strcat(text, ")");
  strcat(text, "}");

  irpass_module *module;
  refusing_maps = true;
  irpass_error *error = irpass_module_parse(text, &module);
  refusing_maps = false;
  FAILS(error, INTERNAL, "a fault in irpass at");
  CHECK(!module);
  irpass_module_free(parse(text));
  return unused;
}

int main(void) {
  the_caller_works_alone_without_threads(0);
  the_caller_works_alone_without_threads(1);

  pthread_t thread;
  pthread_attr_t small_stack;
  threads_left = 1;
  CHECK(!pthread_attr_init(&small_stack) && !pthread_attr_setstacksize(&small_stack, 128 << 10));
  CHECK(!pthread_create(&thread, &small_stack, a_panic_is_an_error, NULL) && !pthread_join(thread, NULL));
  return 0;
}
