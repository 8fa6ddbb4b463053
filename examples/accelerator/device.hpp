// A simulated accelerator, which knows nothing of irpass. It convolves, adds and pools images of bytes in NHWC.
//
// A program is loaded once, weights and all, into the device's store. All that an instruction works on has to be in a
// small scratchpad: the program's images, and behind them that instruction's weights.
#ifndef ACCELERATOR_DEVICE_HPP
#define ACCELERATOR_DEVICE_HPP

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace npu {

constexpr int64_t scratchpad_bytes = 128 << 10;

// A tensor in the scratchpad.
struct Image {
  int32_t offset, batch, height, width, channels, is_signed;

  int64_t bytes() const { return int64_t(batch) * height * width * channels; }
};

enum class Opcode : int32_t { convolve, add, max_pool };

struct Instruction {
  Opcode opcode;
  // Only `add` reads the second.
  Image inputs[2], output;
  // For height and width. Padding is what comes before; the output's size tells the rest.
  int32_t window[2], stride[2], padding[2];
  int32_t input_zero, output_zero, least, greatest;
  // `add` gives `a * ratio[0] + b * ratio[1] + constant`.
  float ratio[2], constant;
  // Where a convolution's own begin in the program's lists.
  uint32_t first_weight, first_channel;

  int64_t filter_bytes() const { return int64_t(window[0]) * window[1] * inputs[0].channels; }
};

// What a channel's sums become: `(sum + bias) * multiplier`.
struct Channel {
  int32_t bias;
  float multiplier;
};

struct Program {
  std::vector<Image> inputs, outputs;
  std::vector<Instruction> instructions;
  std::vector<Channel> channels;
  // In OHWI.
  std::vector<int8_t> weights;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

// ---- Programs as bytes: a mark, and then each list after its length -------------------------------------------------

constexpr std::string_view mark = "npu1";

template <class AnyProgram, class Visit>
void for_each_list(AnyProgram& program, Visit visit) {
  visit(program.inputs), visit(program.outputs), visit(program.instructions), visit(program.channels);
  visit(program.weights);
}

inline std::string encode(const Program& program) {
  std::string code(mark);
  for_each_list(program, [&](const auto& list) {
    uint32_t length = uint32_t(list.size());
    code.append(reinterpret_cast<const char*>(&length), sizeof length);
    code.append(reinterpret_cast<const char*>(list.data()), length * sizeof list[0]);
  });
  return code;
}

inline Program decode(std::string_view code) {
  auto take = [&](size_t bytes) {
    require(bytes <= code.size(), "the program is cut short");
    std::string_view part = code.substr(0, bytes);
    code.remove_prefix(bytes);
    return part;
  };
  require(take(mark.size()) == mark, "this is no program for the device");
  Program program;
  for_each_list(program, [&](auto& list) {
    uint32_t length;
    take(sizeof length).copy(reinterpret_cast<char*>(&length), sizeof length);
    std::string_view bytes = take(length * sizeof list[0]);
    list.resize(length);
    bytes.copy(reinterpret_cast<char*>(list.data()), bytes.size());
  });
  return program;
}

// ---- The device -----------------------------------------------------------------------------------------------------

class Device {
 public:
  // A program in the store.
  struct Resident : Program {
    // Where its images end in the scratchpad.
    int64_t end = 0;
  };

  // Refuses a program that is damaged, or that needs more than the scratchpad.
  static Resident load(std::string_view code) {
    Resident program{decode(code)};
    auto within = [](int64_t size, int64_t least) { return size >= least && size <= scratchpad_bytes; };
    auto place = [&](const Image& image) {
      int64_t bytes = 1;
      for (int32_t size : {image.batch, image.height, image.width, image.channels})
        require(within(size, 1) && within(bytes *= size, 1), "an image does not fit in the scratchpad");
      require(image.offset >= 0 && within(image.offset + bytes, 1), "an image lies outside the scratchpad");
      program.end = std::max(program.end, image.offset + bytes);
    };
    for (const Image& image : program.inputs) place(image);
    for (const Image& image : program.outputs) place(image);
    for (const Instruction& step : program.instructions) {
      place(step.inputs[0]), place(step.inputs[1]), place(step.output);
    }
    for (const Instruction& step : program.instructions) {
      const Image &in = step.inputs[0], &out = step.output;
      bool is_sound = in.batch == out.batch && step.least <= step.greatest && std::abs(int64_t(step.input_zero)) < 256;
      for (int axis : {0, 1})
        is_sound &= within(step.window[axis], 1) && within(step.stride[axis], 1) && within(step.padding[axis], 0);
      require(is_sound, "an instruction is damaged");
      if (step.opcode == Opcode::convolve) {
        int64_t bytes = std::min(step.filter_bytes(), scratchpad_bytes + 1) * out.channels;
        require(program.end + bytes <= scratchpad_bytes, "the weights do not fit in the scratchpad");
        is_sound = step.first_weight + size_t(bytes) <= program.weights.size() &&
                   step.first_channel + size_t(out.channels) <= program.channels.size();
      } else if (step.opcode == Opcode::add) {
        is_sound = in.bytes() == out.bytes() && step.inputs[1].bytes() == out.bytes();
      } else {
        is_sound = step.opcode == Opcode::max_pool && in.channels == out.channels;
      }
      require(is_sound, "an instruction is damaged");
    }
    return program;
  }

  // Each pointer is to as many bytes as its image has. Threads take turns.
  void run(const Resident& program, const std::vector<const void*>& inputs, const std::vector<void*>& outputs) {
    std::lock_guard<std::mutex> turn(busy_);
    for (size_t i = 0; i < inputs.size(); i++) std::memcpy(at(program.inputs[i]), inputs[i], program.inputs[i].bytes());
    for (const Instruction& step : program.instructions) {
      if (step.opcode == Opcode::convolve) convolve(step, program);
      if (step.opcode == Opcode::add) add(step);
      if (step.opcode == Opcode::max_pool) max_pool(step);
    }
    for (size_t i = 0; i < outputs.size(); i++)
      std::memcpy(outputs[i], at(program.outputs[i]), program.outputs[i].bytes());
  }

 private:
  uint8_t* at(const Image& image) { return scratchpad_.data() + image.offset; }

  std::vector<int16_t> read(const Image& image, int32_t zero = 0) {
    std::vector<int16_t> values(at(image), at(image) + image.bytes());
    for (int16_t& value : values) value = int16_t((image.is_signed ? int8_t(value) : value) - zero);
    return values;
  }

  // Rounds halves to even.
  static uint8_t saturate(const Instruction& step, float steps) {
    float level = std::nearbyint(steps) + float(step.output_zero);
    return uint8_t(int64_t(std::fmin(std::fmax(level, float(step.least)), float(step.greatest))));
  }

  // Each pixel in a window: where it begins in the input, and its position in the window.
  using Taps = std::vector<std::pair<int64_t, int64_t>>;

  // Calls `visit` with the taps and the place of each pixel of the output.
  template <class Visit>
  void slide(const Instruction& step, Visit visit) {
    const Image &in = step.inputs[0], &out = step.output;
    Taps taps;
    for (int64_t pixel = 0; pixel < out.bytes() / out.channels; pixel++) {
      int64_t sample = pixel / out.width / out.height;
      int64_t top = pixel / out.width % out.height * step.stride[0] - step.padding[0];
      int64_t left = pixel % out.width * step.stride[1] - step.padding[1];
      taps.clear();
      for (int64_t y = std::max<int64_t>(top, 0); y < std::min<int64_t>(top + step.window[0], in.height); y++) {
        for (int64_t x = std::max<int64_t>(left, 0); x < std::min<int64_t>(left + step.window[1], in.width); x++)
          taps.emplace_back(((sample * in.height + y) * in.width + x) * in.channels,
                            (y - top) * step.window[1] + x - left);
      }
      visit(taps, at(out) + pixel * out.channels);
    }
  }

  void convolve(const Instruction& step, const Resident& program) {
    const int64_t depth = step.inputs[0].channels, filter = step.filter_bytes();
    auto* weights = reinterpret_cast<int8_t*>(scratchpad_.data() + program.end);
    std::copy_n(&program.weights[step.first_weight], filter * step.output.channels, weights);
    std::vector<int16_t> image = read(step.inputs[0], step.input_zero);
    slide(step, [&](const Taps& taps, uint8_t* out) {
      for (int32_t k = 0; k < step.output.channels; k++) {
        const Channel& channel = program.channels[step.first_channel + k];
        uint32_t sum = uint32_t(channel.bias);
        for (auto [start, tap] : taps) {
          const int16_t* x = &image[start];
          const int8_t* w = weights + k * filter + tap * depth;
          for (int64_t c = 0; c < depth; c++) sum += uint32_t(x[c] * w[c]);
        }
        out[k] = saturate(step, float(int32_t(sum)) * channel.multiplier);
      }
    });
  }

  void add(const Instruction& step) {
    std::vector<int16_t> a = read(step.inputs[0]), b = read(step.inputs[1]);
    for (size_t i = 0; i < a.size(); i++) {
      float partial = std::fma(float(b[i]), step.ratio[1], step.constant);
      at(step.output)[i] = saturate(step, std::fma(float(a[i]), step.ratio[0], partial));
    }
  }

  void max_pool(const Instruction& step) {
    std::vector<int16_t> image = read(step.inputs[0]);
    slide(step, [&](const Taps& taps, uint8_t* out) {
      for (int32_t c = 0; c < step.output.channels; c++) {
        int32_t most = step.least;
        for (const auto& tap : taps) most = std::max<int32_t>(most, image[tap.first + c]);
        out[c] = saturate(step, float(most));
      }
    });
  }

  std::mutex busy_;
  std::vector<uint8_t> scratchpad_ = std::vector<uint8_t>(scratchpad_bytes);
};

}  // namespace npu

#endif
