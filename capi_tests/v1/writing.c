// A module goes to a string, a callback or a file and comes back, and a write that fails leaves the old file whole.
#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>

#include "check.h"

static const char text[] = "def @main(%x: Tensor[(?), float32], %w: Tensor[(2), float32]) { exp(%x * %w) }";

static irpass_error *append(void *buffer, const void *data, size_t size) {
  strncat(buffer, data, size);
  return NULL;
}

static void every_way_gives_the_same_text(const irpass_module *module) {
  char *printed, written[1024] = "";
  OK(irpass_module_print(module, IRPASS_FORMAT_RELAY_LET, &printed));
  OK(irpass_module_write(module, IRPASS_FORMAT_RELAY_LET, append, written));
  SAME_TEXT(written, printed);
  SAME_MODULE(module, printed);
  CHECK(strstr(printed, "let %"));
  irpass_string_free(printed);
  OK(irpass_module_print(module, IRPASS_FORMAT_DOT, &printed));
  CHECK(strstr(printed, "digraph"));
  irpass_string_free(printed);
  FAILS(irpass_module_print(module, 99, &printed), ARGUMENT, "irpass_format");
}

static void a_failed_write_leaves_the_old_file(const irpass_module *module) {
  irpass_tensor *w = FLOATS(3, 4);
  irpass_tensor_map *params;
  OK(irpass_tensor_map_new(&params));
  OK(irpass_tensor_map_set(params, "w", w));
  OK(irpass_module_save(module, "m.relay", IRPASS_FORMAT_AUTO));
  OK(irpass_tensor_map_save(params, "w.npz"));

  struct rlimit usual;
  CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && !getrlimit(RLIMIT_FSIZE, &usual));
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){20, usual.rlim_max}));
  irpass_error *errors[] = {irpass_module_save(module, "m.relay", IRPASS_FORMAT_DOT), irpass_tensor_map_save(params, "w.npz")};
  CHECK(!setrlimit(RLIMIT_FSIZE, &usual));
  FAILS(errors[0], IO, "m.relay");
  FAILS(errors[1], IO, "w.npz");
  FAILS(irpass_module_save(module, "nowhere/m.relay", IRPASS_FORMAT_AUTO), IO, "nowhere/m.relay");

  DIR *folder = opendir(".");
  for (struct dirent *entry; (entry = readdir(folder));) CHECK(!strstr(entry->d_name, ".tmp"));
  closedir(folder);

  irpass_module *loaded;
  irpass_param_shape shape = {"x", SHAPE(2)};
  irpass_load_options options = {.size = sizeof options, .params = params, .shapes = &shape, .shape_count = 1};
  OK(irpass_tensor_map_load(params, "w.npz"));
  OK(irpass_module_load("m.relay", &options, &loaded));
  irpass_executable *e = compiled(loaded, true);
  CHECK(irpass_executable_input_count(e) == 1 && irpass_type_dim(irpass_executable_input(e, 0)->type, 0) == 2);
  irpass_executable_free(e);
  irpass_tensor_map_free(params);
  irpass_tensor_free(w);
}

int main(void) {
  irpass_module *module = parse(text);
  every_way_gives_the_same_text(module);
  a_failed_write_leaves_the_old_file(module);
  irpass_module_free(module);
  return 0;
}
