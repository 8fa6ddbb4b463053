// Errors carry a code, a message and a place, and options structs may be older or newer than the library.
#include "check.h"

static void an_error_has_its_place_and_its_fellows(void) {
  const char text[] = "def @f(%x: float32) {\n  nn.rleu(%x)\n}\ndef @g(%x: float32) { %y }\n";
  irpass_load_options options = {.size = sizeof options, .name = "model.relay"};
  irpass_module *module = (irpass_module *)&options;
  irpass_error *error = irpass_module_read(text, strlen(text), &options, &module);
  CHECK(!module && irpass_error_code(error) == IRPASS_ERROR_SYNTAX);
  SAME_TEXT(irpass_error_file(error), "model.relay");
  CHECK(irpass_error_line(error) == 2 && irpass_error_column(error) == 3);
  SAME_TEXT(irpass_error_message(error), "unknown operator `nn.rleu`; did you mean `nn.relu`?");
  CHECK(strstr(irpass_error_text(error), "model.relay:2:3") && strstr(irpass_error_text(error), "model.relay:4:"));
  CHECK(irpass_error_line(irpass_error_other(error, 0)) == 4 && !irpass_error_other(error, 1));
  irpass_error_free(error);
}

static void the_host_makes_errors(void) {
  FAILS(irpass_error_new(IRPASS_ERROR_TYPE, "no"), TYPE, "no");
  FAILS(irpass_error_new(IRPASS_OK, NULL), CALLBACK, "a callback failed");
  FAILS(irpass_error_new(999, "bad \xff byte"), CALLBACK, "byte");
  CHECK(irpass_error_code(NULL) == IRPASS_OK);
}

static void options_may_be_of_another_version(void) {
  irpass_module *module = parse("def @main() { 1 }");
  irpass_executable *executable;

  size_t *oldest = malloc(sizeof *oldest);
  *oldest = sizeof *oldest;
  OK(irpass_compile(module, (irpass_compile_options *)oldest, &executable));
  irpass_executable_free(executable);
  free(oldest);

  struct {
    irpass_compile_options known;
    size_t future;
  } newer = {{.size = sizeof newer}, 0};
  OK(irpass_compile(module, &newer.known, &executable));
  irpass_executable_free(executable);
  newer.future = 1;
  FAILS(irpass_compile(module, &newer.known, &executable), UNSUPPORTED, "too old");
  newer.known.size = 0;
  FAILS(irpass_compile(module, &newer.known, &executable), ARGUMENT, "sizeof");
  irpass_module_free(module);
}

int main(void) {
  an_error_has_its_place_and_its_fellows();
  the_host_makes_errors();
  options_may_be_of_another_version();
  return 0;
}
