// The same back end for the `irpass` command:
//
//   c++ -std=c++17 -O2 -shared -fPIC $(pkg-config --cflags irpass) plugin.cpp -o npu.so
//   irpass opt pairs.onnx --load npu.so -p npu-integers,npu-compile --verify -o compiled.onnx
//   irpass run compiled.onnx --load npu.so --random-inputs 1
#define IRPASS_NO_LINK
#include "compiler.hpp"
#include "runtime.hpp"

using namespace irpass;

irpass_error* irpass_plugin_init(const irpass_api* table) {
  return init_plugin(table, [] {
    PassDef integers("npu-integers", [](const PassCall& call) { return npu::to_integers(call.module); });
    integers.changes_results = true;
    register_pass(integers);
    register_pass({"npu-compile",
                   [](const PassCall& call) { return precompile(npu::to_regions(call.module), npu::compile_region); }});
    register_loader("npu", npu::loader(std::make_shared<npu::Device>()));
  });
}
