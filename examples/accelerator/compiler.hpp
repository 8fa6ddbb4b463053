// The device's compiler: from a model with pairs of quantise and dequantise to one that holds the device's code.
#ifndef ACCELERATOR_COMPILER_HPP
#define ACCELERATOR_COMPILER_HPP

#include <irpass.hpp>

#include "device.hpp"

namespace npu {

using namespace irpass;

// ---- What the device can do -----------------------------------------------------------------------------------------

inline const std::string bytes = "(_: Tensor[(_, _, _, _), int8] | _: Tensor[(_, _, _, _), uint8])";

inline const std::map<std::string, std::string> patterns = {
    {"npu.conv", R"(
      clip?(qnn.requantize(
        nn.bias_add?(
          ?op @ qnn.conv2d()" +
                     bytes + R"(, ?weights @ const: Tensor[_, int8], ?zero @ const: int32, const(0), const, const,
                           groups=1, dilation=[1, 1], data_layout="NHWC", kernel_layout="OHWI", out_dtype="int32"),
          ?bias @ const, axis=3),
        ?scales @ const, const(0), ?to_scale @ const, ?to_zero @ const,
        axis=?axis, rounding="TOEVEN", compute_dtype="None")))"},
    {"npu.add", "clip?(qnn.add(" + bytes + ": ?T, " + bytes + R"(: ?T,
        ?a_scale @ const: float32, ?a_zero @ const: int32, ?b_scale @ const: float32, ?b_zero @ const: int32,
        ?to_scale @ const, ?to_zero @ const, rounding="TOEVEN")))"},
    {"npu.pool", "?op @ nn.max_pool2d(" + bytes + R"(, dilation=[1, 1], layout="NHWC", out_layout=""))"},
};

inline bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

inline Rules supported() {
  Rules rules;
  for (const auto& [name, pattern] : patterns) rules.add_pattern(name, pattern);
  // A check covers what is awkward to say in a pattern.
  rules.add_check("npu.conv", [](const Match& layer) {
    int64_t axis = layer.value("axis").integer();
    return is_byte(layer.root().dtype()) && (axis == 3 || axis == -1);
  });
  return rules;
}

// A region fits if its images do even where none shares its place with another.
inline bool fits(const OffloadRegion& region) {
  int64_t needed = region.input_bytes + region.constant_bytes;
  for (const Expr& expr : region.exprs) {
    if (expr.kind() != ExprKind::op || !is_byte(expr.dtype())) continue;
    Shape shape = expr.shape();
    needed += shape[0] * shape[1] * shape[2] * shape[3];
  }
  return needed <= scratchpad_bytes;
}

// ---- From a region to a program -------------------------------------------------------------------------------------

inline Image image_of(const Expr& expr, size_t offset) {
  Shape shape = expr.shape();
  return {int32_t(offset),   int32_t(shape[0]), int32_t(shape[1]),
          int32_t(shape[2]), int32_t(shape[3]), expr.dtype() == DType::int8};
}

inline void set_window(Instruction& step, const Expr& op, int64_t height, int64_t width) {
  std::vector<int64_t> strides = op.attr("strides").integers(), padding = op.attr("padding").integers();
  for (int axis : {0, 1}) {
    step.window[axis] = int32_t(axis ? width : height);
    step.stride[axis] = int32_t(strides[axis % strides.size()]);
    step.padding[axis] = int32_t(padding[axis % padding.size()]);
  }
}

inline void set_convolution(Instruction& step, const Match& layer, Program& program) {
  Tensor weights = layer["weights"].constant();
  step.opcode = Opcode::convolve;
  set_window(step, layer["op"], weights.shape()[1], weights.shape()[2]);
  step.input_zero = layer["zero"].constant().item<int32_t>();
  step.output_zero = layer["to_zero"].constant().item<int32_t>();
  step.first_weight = uint32_t(program.weights.size());
  step.first_channel = uint32_t(program.channels.size());
  Span<const int8_t> elements = weights.elements<const int8_t>();
  program.weights.insert(program.weights.end(), elements.begin(), elements.end());

  auto biases = layer.has("bias") ? layer["bias"].constant().to_vector<int32_t>() : std::vector<int32_t>{0};
  auto scales = layer["scales"].constant().to_vector<float>();
  float to_scale = layer["to_scale"].constant().item<float>();
  for (size_t k = 0; k < size_t(step.output.channels); k++)
    program.channels.push_back({biases[k % biases.size()], scales[k % scales.size()] / to_scale});
}

inline void set_sum(Instruction& step, const Match& layer) {
  auto scale = [&](const char* name) { return layer[name].constant().item<float>(); };
  auto zero = [&](const char* name) { return float(layer[name].constant().item<int32_t>()); };
  step.opcode = Opcode::add;
  step.ratio[0] = scale("a_scale") / scale("to_scale");
  step.ratio[1] = scale("b_scale") / scale("to_scale");
  step.constant = zero("to_zero") - std::fma(step.ratio[0], zero("a_zero"), step.ratio[1] * zero("b_zero"));
}

// `call` calls a `Composite` function, whose body the pattern of its name takes apart.
inline Instruction compile_layer(const Expr& call, const Image (&inputs)[2], const Image& output, Program& program) {
  Expr callee = call.operands()[0];
  std::string name = callee.attr("Composite").string();
  Match layer = match(callee.regions()[0].result, patterns.at(name)).value();

  Instruction step{};
  step.inputs[0] = inputs[0], step.inputs[1] = inputs[1], step.output = output;
  step.window[0] = step.window[1] = step.stride[0] = step.stride[1] = 1;
  auto bound = [&](const char* attr, double otherwise) {
    double least = output.is_signed ? -128 : 0;
    return int32_t(
        std::clamp(layer.root().is_op("clip") ? layer.root().attr(attr).number() : otherwise, least, least + 255));
  };
  step.least = bound("a_min", -128), step.greatest = bound("a_max", 255);
  if (name == "npu.conv") set_convolution(step, layer, program);
  if (name == "npu.add") set_sum(step, layer);
  if (name == "npu.pool") {
    std::vector<int64_t> size = layer["op"].attr("pool_size").integers();
    step.opcode = Opcode::max_pool;
    set_window(step, layer["op"], size.front(), size.back());
  }
  return step;
}

// irpass orders the layers and places their images in an arena. The region's inputs and results go behind that.
inline std::optional<std::string> compile_region(const std::string& target, const Module& region) {
  if (target != "npu") return std::nullopt;
  PlanOptions options;
  options.as_written = true;
  options.alignment = 1;
  Plan plan(region, options);
  size_t end = plan.arena_bytes;
  for (Plan::Buffer& buffer : plan.buffers) {
    if (buffer.kind != Plan::Kind::arena) buffer.offset = std::exchange(end, end + buffer.bytes);
  }

  Program program;
  auto image = [&](const Expr& expr, size_t number) {
    const Plan::Buffer& buffer = plan.buffers[number];
    Image placed = image_of(expr, buffer.offset);
    if (buffer.kind == Plan::Kind::arena) return placed;
    std::vector<Image>& ports = buffer.kind == Plan::Kind::input ? program.inputs : program.outputs;
    ports.resize(std::max(ports.size(), buffer.position + 1));
    return ports[buffer.position] = placed;
  };
  for (const Plan::Step& step : plan.steps) {
    std::vector<Expr> operands = step.call.value().operands();
    Image inputs[] = {image(operands[1], step.reads.front()), image(operands.back(), step.reads.back())};
    program.instructions.push_back(compile_layer(*step.call, inputs, image(*step.call, step.writes[0]), program));
  }
  return encode(program);
}

// ---- The whole way --------------------------------------------------------------------------------------------------

// Integer operators with ONNX Runtime's rounding, in the device's layouts.
inline Module to_integers(const Module& pairs) {
  return pairs.transform(
      "fake-quantization-to-integer(rounding=TOEVEN), convert-layout(to=NHWC, kernel=OHWI), fold-constant, simplify");
}

// Regions that fit the device. `report` hears what stays on the CPU.
inline Module to_regions(const Module& integers, decltype(OffloadPolicy::report) report = {}) {
  Rules rules = supported();
  register_rules("npu", rules);
  Module tiles = integers.transform("split-matches(rules=npu, max-bytes=" + std::to_string(scratchpad_bytes) + ")");
  OffloadPolicy policy;
  policy.max_bytes = scratchpad_bytes;
  policy.can_merge = fits;
  policy.report = std::move(report);
  return offload(tiles, "npu", rules, {}, policy);
}

}  // namespace npu

#endif
