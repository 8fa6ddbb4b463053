// The host controls a pipeline: hooks, passes turned off, a fixed point, the report and cancellation.
#include "check.h"

static char trace[256];

static irpass_error *before(void *user, const irpass_pass_event *event) {
  (void)user;
  sprintf(trace + strlen(trace), "%s %zu", event->pass, event->expr_count);
  return NULL;
}

static irpass_error *after(void *cancel, const irpass_pass_event *event) {
  CHECK(event->seconds >= 0 && event->expr_count == irpass_function_expr_count(irpass_module_function(event->module, 0)));
  sprintf(trace + strlen(trace), "-%zu; ", event->expr_count);
  irpass_cancel_set(cancel, true);
  return NULL;
}

static const char *traced(const char *text, irpass_pipeline_options options) {
  irpass_module *module = parse("def @main(%x: float32) { exp(%x) + exp(%x) }"), *result;
  irpass_pipeline *pipeline;
  options.size = sizeof options, options.before_pass = before, options.after_pass = after;
  trace[0] = 0;
  OK(irpass_pipeline_parse(text, &pipeline));
  irpass_error *error = irpass_pipeline_run(pipeline, module, &options, &result);
  if (error) strcat(trace, irpass_error_message(error));
  irpass_error_free(error);
  irpass_pipeline_free(pipeline);
  irpass_module_free(module);
  irpass_module_free(result);
  return trace;
}

int main(void) {
  char *report;
  SAME_TEXT(traced("InferType, EliminateCommonSubexpr, dce", (irpass_pipeline_options){.report = &report}), "cse 4-3; dce 3-3; ");
  CHECK(strstr(report, "nodes before") && strstr(report, "\ncse ") && strstr(report, "\ntotal "));
  irpass_string_free(report);

  SAME_TEXT(traced("repeat(cse)", (irpass_pipeline_options){0}), "cse 4-3; cse 3-3; ");
  SAME_TEXT(traced("repeat(cse, max=1)", (irpass_pipeline_options){0}), "cse 4-3; ");

  const char *names[] = {"EliminateCommonSubexpr", "dcee"};
  SAME_TEXT(traced("cse, dce", (irpass_pipeline_options){.disabled = names, .disabled_count = 1}), "dce 4-4; ");
  SAME_TEXT(traced("cse", (irpass_pipeline_options){.disabled = names, .disabled_count = 2}), "unknown pass `dcee`; did you mean `dce`?");

  irpass_cancel *cancel;
  OK(irpass_cancel_new(&cancel));
  SAME_TEXT(traced("cse, dce", (irpass_pipeline_options){.cancel = cancel, .user = cancel}), "cse 4-3; dce 3cancelled");
  CHECK(irpass_cancel_is_set(cancel));
  irpass_cancel_free(cancel);
  return 0;
}
