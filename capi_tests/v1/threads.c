// Eight threads share a module, a pipeline and an executable; one thread cancels another; a child works after fork.
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

#define THREADS 8
// Large enough that a run wakes the executor's own threads.
#define LARGE 200000

static irpass_module *module;
static irpass_pipeline *pipeline;
static irpass_executable *executable;

static void run_and_check(int64_t size) {
  irpass_tensor *x, *out;
  OK(irpass_tensor_new(IRPASS_FLOAT32, &size, 1, NULL, &x));
  ((float *)irpass_tensor_data(x))[size - 1] = (float)size;
  OK(irpass_run(executable, TENSORS(x), &out, 1, NULL));
  const float *results = irpass_tensor_data(out);
  CHECK(irpass_tensor_shape(out)[0] == size && results[0] == 0 && results[size - 1] == 2 * (float)size);
  irpass_tensor_free(x);
  irpass_tensor_free(out);
}

static void *share(void *number) {
  const irpass_function *f = irpass_module_function(module, 0);
  for (int round = 0; round < 4; round++) {
    const irpass_node *node;
    const irpass_expr *users;
    size_t count;
    OK(irpass_expr_node(f, irpass_function_global(f)->body->result, &node));
    OK(irpass_expr_users(f, irpass_function_expr(f, 0), &users, &count));
    CHECK(!strcmp(node->symbol, "add") && count == 2);

    irpass_module *result;
    OK(irpass_pipeline_run(pipeline, module, NULL, &result));
    CHECK(irpass_function_expr_count(irpass_module_function(result, 0)) == 3);
    irpass_module_free(result);
    run_and_check(round ? 2 + *(int *)number + round : LARGE);
  }
  return NULL;
}

static void threads_share_handles(void) {
  pthread_t threads[THREADS];
  int numbers[THREADS];
  pthread_attr_t small_stack;
  CHECK(!pthread_attr_init(&small_stack) && !pthread_attr_setstacksize(&small_stack, 256 << 10));
  for (int i = 0; i < THREADS; i++) numbers[i] = i, CHECK(!pthread_create(&threads[i], &small_stack, share, &numbers[i]));
  for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void *cancel_soon(void *cancel) {
  nanosleep(&(struct timespec){.tv_nsec = 50000000}, NULL);
  irpass_cancel_set(cancel, true);
  return NULL;
}

static void another_thread_cancels(void) {
  irpass_module *endless = parse("def @main() -> int32 { @main() }"), *result;
  irpass_module *plain = parse("def @spin() -> int32 { @spin() } def @main() { let %unused = 1; @spin() }");
  irpass_cancel *cancel;
  OK(irpass_cancel_new(&cancel));
  for (int way = 0; way < 3; way++) {
    irpass_compile_options compiling = {.size = sizeof compiling, .reference = way};
    irpass_executable *e;
    OK(irpass_compile(endless, &compiling, &e));
    pthread_t other;
    irpass_cancel_set(cancel, false);
    CHECK(!pthread_create(&other, NULL, cancel_soon, cancel));
    irpass_run_options running = {.size = sizeof running, .cancel = cancel};
    irpass_pipeline_options verifying = {.size = sizeof verifying, .verify = true, .cancel = cancel};
    irpass_tensor *out;
    FAILS(way < 2 ? irpass_run(e, NULL, 0, &out, 1, &running) : irpass_module_transform(plain, "dce", &verifying, &result), CANCELLED, "cancelled");
    CHECK(!pthread_join(other, NULL));
    irpass_executable_free(e);
  }
  irpass_cancel_free(cancel);
  irpass_module_free(endless);
  irpass_module_free(plain);
}

// Builds `exp(-?x)` for `exp(?x)`, which would go on to the limit. Part of the way there, another thread cancels.
static irpass_error *grow(void *cancel, const irpass_rewrite_call *call, irpass_expr *replacement) {
  static int calls;
  pthread_t other;
  if (++calls == 10) CHECK(!pthread_create(&other, NULL, cancel_soon, cancel) && !pthread_join(other, NULL));
  irpass_expr inner = irpass_build_op(call->builder, "negative", EXPRS(irpass_match_expr(call->matched, "x")), NULL, 0);
  *replacement = irpass_build_op(call->builder, "exp", &inner, 1, NULL, 0);
  return NULL;
}

static void another_thread_cancels_a_rewrite(void) {
  irpass_module *small = parse("def @main(%x: float32) { exp(%x) }"), *result;
  irpass_cancel *cancel;
  irpass_pattern *pattern;
  irpass_rules *rules;
  OK(irpass_cancel_new(&cancel));
  OK(irpass_pattern_parse("exp(?x)", &pattern));
  OK(irpass_rules_new(&rules));
  OK(irpass_rules_add_callback(rules, "grow", pattern, grow, cancel, NULL));
  irpass_rules_options options = {.size = sizeof options, .cancel = cancel};
  FAILS(irpass_module_rewrite(small, rules, &options, &result), CANCELLED, "cancelled");
  irpass_rules_free(rules);
  irpass_pattern_free(pattern);
  irpass_cancel_free(cancel);
  irpass_module_free(small);
}

static void a_child_works_after_fork(void) {
  pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    alarm(300);
    run_and_check(LARGE);
    irpass_executable_free(executable);
    executable = compiled(module, false);
    run_and_check(LARGE);
    // By way of `exec`, since valgrind would take the parent's threads for the child's leaks.
    execlp("true", "true", (char *)NULL);
    _exit(1);
  }
  run_and_check(LARGE);
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
  module = parse("def @main(%x: Tensor[(?), float32]) { nn.relu(%x) + nn.relu(%x) }");
  OK(irpass_pipeline_parse("cse, dce", &pipeline));
  OK(irpass_compile(module, &(irpass_compile_options){.size = sizeof(irpass_compile_options), .threads = 3}, &executable));
  threads_share_handles();
  another_thread_cancels();
  another_thread_cancels_a_rewrite();
  a_child_works_after_fork();
  irpass_executable_free(executable);
  irpass_pipeline_free(pipeline);
  irpass_module_free(module);
  return 0;
}
