// Tunes MiniLM with LoRA. One rule adds a low-rank detour to some matmuls, and another merges it into their weights.
//
//   lora_minilm model.onnx vocab.txt tuned.onnx
//
// The files are as for finetune_minilm.cpp. The model's own weights stay constants, so they are held once and get no
// gradient.
#include "sentiment.hpp"

const int64_t width = 384, rank = 8;

// The second matrix of each pair starts as zeros, so the model's results stay at first.
Module with_adapters(const Module& model) {
  std::mt19937 random;
  std::uniform_real_distribution<float> small(-0.05f, 0.05f);
  Rewriter adapt = [&](const Match& match) {
    Tensor down(DType::float32, {width, rank}), up(DType::float32, {rank, width});
    for (float& element : down.elements<float>()) element = small(random);
    auto times = [&](const Expr& x, const Tensor& matrix) {
      return op("nn.matmul", {x, match.builder().constant(matrix)});
    };
    return match.root() + times(times(match["x"], down), up);
  };
  Rules rules;
  rules.add_rule("query", Pattern("nn.matmul(?x, const)").from_origin("*/query/*"), adapt);
  rules.add_rule("value", Pattern("nn.matmul(?x, const)").from_origin("*/value/*"), adapt);
  RulesOptions options;
  options.once = true;
  return rewrite(model, rules, options);
}

const std::string adapted = "add(nn.matmul(?x, ?w @ const), nn.matmul(nn.matmul(?x, ?down @ const), ?up @ const))";

// Makes parameters of the adapters' matrices, whose values join `weights`.
Module trainable(const Module& model, TensorMap& weights) {
  std::vector<Expr> inputs = model.function().params();
  size_t own = inputs.size();
  for (const Match& match : find(model, adapted)) inputs.insert(inputs.end(), {match["down"], match["up"]});
  Module cut = model.extract(inputs, {model.function().result()});
  std::vector<Expr> params = cut.function().params();
  for (size_t at = own; at < params.size(); ++at) weights[params[at].name()] = inputs[at].constant().copy();
  return cut;
}

Module merged(const Module& model) {
  Executable sum(Module::parse(R"(
    def @main(%w: Tensor[(n, n), float32], %down: Tensor[(n, r), float32], %up: Tensor[(r, n), float32]) {
      %w + nn.matmul(%down, %up)
    })"));
  Rules rules;
  rules.add_rule("merge", adapted, [&](const Match& match) {
    Tensor weights = sum.run({match["w"].constant(), match["down"].constant(), match["up"].constant()})[0];
    return op("nn.matmul", {match["x"], match.builder().constant(weights)});
  });
  return rewrite(model, rules);
}

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: lora_minilm model.onnx vocab.txt tuned.onnx");
  Vocabulary vocabulary = read_vocabulary(argv[2]);
  TensorMap weights;
  Module encoder = Module::load(argv[1]);
  Module classifier = with_head(trainable(with_adapters(encoder), weights), weights);
  std::printf("%zu adapters of rank %d\n", weights.size() / 2, int(rank));

  Module model = merged(tuned(classifier, weights, {}, 5e-3, vocabulary));
  auto matmuls = [](const Module& module) { return find(module, "nn.matmul(..)").size(); };
  if (matmuls(model) != matmuls(encoder)) throw std::runtime_error("an adapter was not merged");
  return save_and_score(model, argv[3], vocabulary) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
