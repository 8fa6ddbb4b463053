// Sharing an ONNX model with another runtime.
#ifndef IRPASS_ONNX_SPLIT_HPP
#define IRPASS_ONNX_SPLIT_HPP

#include "module.hpp"

namespace irpass {

// The nodes of a model, as parts that irpass runs and the rest. `irpass_onnx_split_new` says what holds for them.
struct OnnxSplit {
  struct Part {
    std::vector<size_t> nodes;
    Module module;
  };

  struct LeftNode {
    size_t node;
    std::string reason;
    bool lacks_operator;
  };

  explicit OnnxSplit(std::string_view model, const TensorMap& params = {}, const std::optional<Cancel>& cancel = {}) {
    auto constants = detail::to_c(params);
    auto raw = detail::sized<irpass_onnx_split_options>();
    raw.params = constants.get();
    raw.cancel = detail::or_null(cancel);
    auto split = detail::make(api().onnx_split_free, api().onnx_split_new, model.data(), model.size(), &raw);
    while (const irpass_onnx_part* part = api().onnx_split_part(split.get(), parts.size())) {
      Module module = Module::from_call(api().onnx_split_module, split.get(), parts.size());
      parts.push_back({{part->nodes, part->nodes + part->node_count}, module});
    }
    while (const irpass_onnx_left_node* node = api().onnx_split_left_node(split.get(), left.size()))
      left.push_back({node->node, node->reason, node->lacks_operator});
  }

  std::vector<Part> parts;
  std::vector<LeftNode> left;
};

}  // namespace irpass

#endif
