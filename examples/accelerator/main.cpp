// A back end for an int8 accelerator, as docs/back-ends.md describes it.
//
//   accelerator compile PAIRS.onnx COMPILED        COMPILED is .onnx or .relay
//   accelerator run COMPILED INPUTS RESULTS        both are tensor files
//   accelerator [FOLDER]                           does both for a slim ResNet-18 of its own, and checks the results
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "../check.hpp"
#include "../resnet18.hpp"
#include "compiler.hpp"
#include "runtime.hpp"

using namespace irpass;

Module compile(const Module& pairs) {
  std::map<std::string, size_t> staying;
  auto report = [&](const Expr& expr, const std::string&) { staying[expr.symbol()]++; };
  Module regions = npu::to_regions(npu::to_integers(pairs), report);
  std::printf(
      "%zu tiles of layers in %zu regions; on the CPU:",
      count(regions, R"(_(.., Composite="npu.conv") | _(.., Composite="npu.add") | _(.., Composite="npu.pool"))"),
      count(regions, R"(_(.., Compiler="npu"))"));
  for (const auto& [op, times] : staying) std::printf(" %zu %s", times, op.c_str());
  std::printf("\n");
  return precompile(regions, npu::compile_region);
}

// This needs nothing of the compiler.
void run(const std::string& compiled, const std::string& inputs, const std::string& results) {
  CompileOptions options;
  options.loaders["npu"] = npu::loader(std::make_shared<npu::Device>());
  Executable executable(Module::load(compiled), options);
  TensorMap named;
  for (const Tensor& result : executable.run_named(load_tensors(inputs)))
    named.emplace("out" + std::to_string(named.size()), result);
  save_tensors(named, results);
}

void run_in_another_process(const std::string& compiled, const std::string& inputs, const std::string& results) {
  pid_t child = fork();
  if (child == 0) {
    execl("/proc/self/exe", "accelerator", "run", compiled.c_str(), inputs.c_str(), results.c_str(), nullptr);
    _exit(127);
  }
  int status = 1;
  expect(waitpid(child, &status, 0) == child && status == 0, "the other process ran the model");
}

void try_out(const std::filesystem::path& folder) {
  Module floats = resnet18({1, 3, 160, 160}, 16).transform("default");
  Executable on_floats(floats);
  PipelineOptions calibration;
  calibration.samples = [&](size_t index) { return index < 2 ? on_floats.random_inputs(index) : TensorMap{}; };
  floats.transform("quantize(activations=int8)", calibration).save(folder / "pairs.onnx");

  Module pairs = Module::load(folder / "pairs.onnx"), compiled = compile(pairs);
  expect(count(pairs, "nn.bias_add(nn.conv2d(..), qnn.dequantize(..))") == 20, "the biases are integers too");
  expect(count(compiled, "(qnn.conv2d | qnn.add | nn.max_pool2d)(..)") == 0, "the device took every layer");
  expect(count(compiled, "const: Tensor[(_, _, _, _), _]") == 0, "their weights are gone");
  expect(
      count(compiled, "concatenate(_, axis=3)") && count(compiled, "concatenate(_, axis=1) | concatenate(_, axis=2)"),
      "layers were split by channels and in space");

  TensorMap inputs = on_floats.random_inputs(7);
  save_tensors(inputs, folder / "inputs.npz");
  auto wanted = Executable(npu::to_integers(pairs)).run_named(inputs)[0].to_vector<float>();
  for (const char* file : {"compiled.onnx", "compiled.relay"}) {
    compiled.save(folder / file);
    run_in_another_process(folder / file, folder / "inputs.npz", folder / "results.npz");
    expect(load_tensors(folder / "results.npz").at("out0").to_vector<float>() == wanted, "every bit is the CPU's");
    std::printf("%s gives in another process just what the CPU does\n", file);
  }
}

int main(int count, char** given) try {
  std::vector<std::string> args(given + 1, given + count);
  if (args.size() == 3 && args[0] == "compile") {
    compile(Module::load(args[1])).save(args[2]);
  } else if (args.size() == 4 && args[0] == "run") {
    run(args[1], args[2], args[3]);
  } else if (args.size() == 1 && std::filesystem::is_directory(args[0])) {
    try_out(args[0]);
  } else {
    npu::require(args.empty(), "usage: accelerator [FOLDER | compile PAIRS COMPILED | run COMPILED INPUTS RESULTS]");
    std::string folder = std::filesystem::temp_directory_path() / "accelerator-XXXXXX";
    npu::require(mkdtemp(folder.data()), "cannot make a temporary folder");
    try_out(folder);
    std::filesystem::remove_all(folder);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
