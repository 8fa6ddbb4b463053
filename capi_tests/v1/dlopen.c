// A host that knows one symbol loads, uses and closes the library a thousand times, and gives it a plugin. The library stays
// mapped, since its threads and what was registered outlive each `dlclose`.
// test: dlopen
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "irpass.h"

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static float run(const irpass_api *api, const char *pipeline, float value) {
  irpass_module *module, *passed;
  irpass_executable *executable;
  irpass_tensor *x;
  CHECK(!api->module_parse("def @main(%x: float32) { -%x }", &module));
  CHECK(!api->module_transform(module, pipeline, NULL, &passed));
  CHECK(!api->compile(passed, NULL, &executable));
  CHECK(!api->tensor_wrap(IRPASS_FLOAT32, NULL, 0, &value, NULL, NULL, &x));
  const irpass_tensor *in_place = x;
  CHECK(!api->run_into(executable, &in_place, 1, &x, 1, NULL));
  api->tensor_free(x);
  api->executable_free(executable);
  api->module_free(passed);
  api->module_free(module);
  return value;
}

static void refuses_plugin(const irpass_api *api, const char *path, const char *words) {
  irpass_error *error = api->plugin_load(path);
  CHECK(error && strstr(api->error_text(error), words));
  api->error_free(error);
}

// Gives an executable whose threads have run, and wait for more.
static irpass_executable *start_threads(const irpass_api *api) {
  irpass_module *module;
  irpass_executable *executable;
  irpass_tensor *x;
  irpass_compile_options options = {.size = sizeof options, .threads = 2};
  CHECK(!api->module_parse("def @main(%x: Tensor[(200000), float32]) { -%x }", &module));
  CHECK(!api->compile(module, &options, &executable));
  CHECK(!api->tensor_new(IRPASS_FLOAT32, (int64_t[]){200000}, 1, NULL, &x));
  CHECK(!api->run_into(executable, (const irpass_tensor *[]){x}, 1, &x, 1, NULL));
  api->tensor_free(x);
  api->module_free(module);
  return executable;
}

int main(void) {
  irpass_executable *with_threads = NULL;
  for (int round = 0; round < 1000; round++) {
    void *library = dlopen(getenv("IRPASS_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    const irpass_api *(*get_api)(uint32_t);
    *(void **)&get_api = dlsym(library, "irpass_get_api");
    const irpass_api *api = get_api(IRPASS_API_VERSION);
    CHECK(api && api->api_version >= IRPASS_API_VERSION && api->get_api(1) == api && !get_api(1000000));
    if (round % 50 == 0) CHECK(run(api, "", 2) == -2);
    if (round == 500) {
      CHECK(!api->plugin_load("cube.so"));
      refuses_plugin(api, "./cube.so", "exists already");
      refuses_plugin(api, "missing", "missing");
      refuses_plugin(api, getenv("IRPASS_LIBRARY"), "irpass_plugin_init");
    }
    if (round == 999) CHECK(run(api, "cube-inputs", 2) == -8);
    if (round == 100) with_threads = start_threads(api);
    if (round == 900) api->executable_free(with_threads);
    const char *version = api->version();
    CHECK(!dlclose(library));
    CHECK(version[0] == '1');
  }
  CHECK(!system("echo 'def @main(%x: float32) { plugin.cube(2f) }' | \"$IRPASS_COMMAND\" --load cube.so run - -p cube-inputs "
                "--random-inputs 0 | grep -qF '[8.0]'"));
  return 0;
}
