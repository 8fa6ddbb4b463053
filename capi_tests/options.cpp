// An option is used, or else it is named.
#include <fstream>

#include "check.hpp"

static std::string heard;

static void kernels_that_stand_in_for_nothing() {
  Module module = Module::parse(R"(def @main(%x: float32) { fn (%a: float32, Composite="sine") { sin(%a) }(%x) })");
  Kernel seven = [](const KernelCall& call) { *call.outputs[0].data<float>() = 7; };
  CompileOptions options;
  options.kernels = {{"sin", seven}};
  FAILS(argument, "did you mean `sine`", Executable(module, options));
  FAILS(argument, "`sin` stands in for nothing", Executable(Module::parse("def @main() { 1 }"), options));
  options.kernels["sine"] = seven;
  CHECK(Executable(module, options).run({Tensor::of<float>({}, {0})})[0].item<float>() == 7);
  CHECK(heard.find("`sin` stands in for nothing") != std::string::npos);
}

static void options_of_another_optimizer() {
  Module loss = Module::parse("def @main(%w: Tensor[(2), float32]) { sum(%w) }");
  TensorMap weights = {{"w", pair(1, 2)}};
  TrainerOptions adam, sgd;
  adam.optimizer = Optimizer::adam;
  sgd.state = Trainer(loss, weights, adam).state();
  Trainer{loss, weights, sgd};
  CHECK(heard.find("`state` holds") != std::string::npos);
  adam.momentum = sgd.beta2 = 0.5;
  FAILS(argument, "`momentum` is an option of SGD", Trainer(loss, weights, adam));
  FAILS(argument, "`beta2` is an option of Adam", Trainer(loss, weights, sgd));
}

static void a_poll_stops_an_endless_run() {
  Executable endless(Module::parse("def @up(%x: float32) -> float32 { @up(%x + 1f) } def @main() { @up(0f) }"));
  RunOptions options;
  int polls = 0;
  options.cancel = Cancel::polling([&] { return ++polls == 5; });
  FAILS(cancelled, "cancelled", endless.run({}, options));
  CHECK(polls == 5);
  options.cancel = Cancel::polling(throwing<bool>);
  RETHROWS(endless.run({}, options));
}

static void samples_come_through_a_callback() {
  Module floats = Module::parse(R"(def @main(%x: Tensor[(2), float32], %w: Tensor[(1, 2), float32]) {
    nn.dense(%x, %w) /* origin: node "layer", is "y" */
  })").bind_params({{"w", Tensor::of<float>({1, 2}, {0.3f, -1})}});
  PipelineOptions options;
  size_t finished = 0;
  options.samples = [](size_t index) { return index < 3 ? TensorMap{{"x", pair(float(index), -1)}} : TensorMap{}; };
  options.progress = [&](const std::string& pass, size_t done, size_t) { finished = pass == "quantize" ? done : 0; };
  Module pairs = floats.transform("quantize", options);
  CHECK(finished == 3);

  CompareOptions comparing;
  comparing.tolerance = 0.02;
  comparing.inputs = {{"x", pair(2, -1)}};
  Comparison within = floats.compare(pairs, comparing);
  CHECK(!within.first_difference && within.rows.back().is_result && within.rows.back().absolute > 0);
  comparing.inputs = {{"x", pair(4, -1)}};
  CHECK(floats.compare(pairs, comparing).first_difference == "layer");
  options.samples = throwing<TensorMap>;
  RETHROWS(floats.transform("quantize", options));
}

static void results_go_where_the_host_says() {
  Module module = Module::parse(R"(def @main(%x: Tensor[(n), float32], %c: bool) {
    let %both = if (%c) { (%x + %x, exp(%x)) } else { (%x, concatenate((%x, %x))) };
    (%both.1, negative(%both.0), %both.0, %both.0, sum(%x))
  })");
  for (bool reference : {false, true}) {
    CompileOptions options;
    options.reference = reference;
    Executable executable(module, options);
    for (bool condition : {true, false}) {
      std::vector<Tensor> inputs = {pair(1, 2), Tensor(DType::boolean, {}, &condition)}, wanted = executable.run(inputs);
      std::vector<Floats> results(wanted.size());
      executable.run_allocating(inputs, [&](size_t index, DType dtype, const Shape& shape) {
        CHECK(results[index].empty() && dtype == DType::float32 && shape == wanted[index].shape());
        results[index].resize(wanted[index].size());
        return results[index].data();
      });
      for (size_t index = 0; index < wanted.size(); index++) CHECK(results[index] == wanted[index].to_vector<float>());
      RETHROWS(executable.run_allocating(inputs, throwing<void*>));
      FAILS(argument, "is NULL", executable.run_allocating(inputs, [](auto&&...) { return nullptr; }));
    }
  }

  // A branch writes its results in place, so the run needs no memory for them.
  Executable branch(Module::parse(R"(def @main(%x: Tensor[(1000), float32], %c: bool) {
    if (%c) { (exp(%x), %x + %x) } else { (%x, %x) }
  })"));
  bool yes = true;
  Stats stats;
  RunOptions options;
  options.stats = &stats;
  Floats memory(2000);
  std::vector<Tensor> inputs = {Tensor(DType::float32, {1000}), Tensor(DType::boolean, {}, &yes)};
  branch.run_allocating(inputs, [&](size_t index, auto&&...) { return &memory[1000 * index]; }, options);
  CHECK(memory[999] == 1 && stats.allocated_bytes < 4000);
  FAILS(argument, "overlap", branch.run_allocating(inputs, [&](auto&&...) { return memory.data(); }));
}

static void a_model_is_split_around_what_cannot_run() {
  Module::parse(R"(def @main(%x: Tensor[(2), float32]) {
    exp(onnx.opaque(negative(%x), op_type="Swirl", domain="acme", dtypes=["float32"], shapes=[[2]]))
  })").save("swirl.onnx");
  std::ifstream file("swirl.onnx", std::ios::binary);
  OnnxSplit split(std::string(std::istreambuf_iterator<char>(file), {}), {{"x", pair(1, 2)}});
  CHECK(split.parts.size() == 2 && split.parts[1].nodes == std::vector<size_t>{2});
  CHECK(split.left.size() == 1 && split.left[0].node == 1 && split.left[0].lacks_operator);
  CHECK(Executable(split.parts[0].module).run({})[0].to_vector<float>() == Floats{-1, -2});
  FAILS(format, "", OnnxSplit("\x08"));
}

int main() {
  WarningHandler handler([](const std::string& message) { heard = message; });
  kernels_that_stand_in_for_nothing();
  options_of_another_optimizer();
  a_poll_stops_an_endless_run();
  samples_come_through_a_callback();
  results_go_where_the_host_says();
  a_model_is_split_around_what_cannot_run();
}
