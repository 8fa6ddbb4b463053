// Runs a model in ONNX Runtime with irpass as its execution provider. It needs neither irpass's headers nor its library:
//
//   c++ -std=c++17 example.cpp -lonnxruntime -o example
//   ./example /usr/local/lib/libirpass_onnxruntime.so model.onnx
//
// The model takes `x`, a matrix of floats with two columns, and gives the floats `y`.
#include <onnxruntime_cxx_api.h>

#include <array>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: example PROVIDER MODEL");
  const char *provider = argv[1], *model = argv[2];

  Ort::Env env;
  env.RegisterExecutionProviderLibrary("irpass", provider);
  std::vector<Ort::ConstEpDevice> devices;
  for (Ort::ConstEpDevice device : env.GetEpDevices()) {
    if (device.EpName() == std::string("IrpassExecutionProvider")) devices.push_back(device);
  }
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(env, devices, std::unordered_map<std::string, std::string>{{"threads", "2"}});
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");  // Fails unless irpass takes every node.
  Ort::Session session(env, model, options);

  std::array<float, 4> numbers = {1, -2, 3, -4};
  std::array<int64_t, 2> shape = {2, 2};
  auto cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  Ort::Value x = Ort::Value::CreateTensor(cpu, numbers.data(), numbers.size(), shape.data(), shape.size());
  const char *input = "x", *output = "y";
  std::vector<Ort::Value> y = session.Run({}, &input, &x, 1, &output, 1);
  size_t count = y[0].GetTensorTypeAndShapeInfo().GetElementCount();
  for (size_t index = 0; index < count; index++) std::cout << y[0].GetTensorData<float>()[index] << "\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
