// ResNet-18 with seeded weights, built expression by expression. `width` is the channels of its first layers.
#ifndef EXAMPLES_RESNET18_HPP
#define EXAMPLES_RESNET18_HPP

#include <cmath>
#include <irpass.hpp>
#include <random>

inline irpass::Module resnet18(const irpass::Shape& image_shape, int64_t width = 64) {
  using namespace irpass;
  Builder builder;
  std::minstd_rand random;

  auto uniform = [&](const Shape& shape, float low, float high) {
    Tensor tensor(DType::float32, shape);
    for (float& element : tensor.elements<float>())
      element = low + (high - low) * float(random()) / float(random.max());
    return builder.constant(tensor);
  };
  auto conv_norm = [&](Expr x, int64_t channels, int64_t size, int64_t stride) {
    float bound = std::sqrt(3.0f / float(x.shape()[1] * size * size));
    Expr weight = uniform({channels, x.shape()[1], size, size}, -bound, bound);
    x = op("nn.conv2d", {x, weight}, {{"strides", {stride, stride}}, {"padding", {size / 2, size / 2}}});
    auto around = [&](float middle) { return uniform({channels}, middle - 0.2f, middle + 0.2f); };
    return op("nn.batch_norm", {x, around(1), around(0), around(0), around(1)})[0];
  };
  auto relu = [](Expr x) { return op("nn.relu", {x}); };

  Expr x = relu(conv_norm(builder.param("image", Type::tensor(DType::float32, image_shape)), width, 7, 2));
  x = op("nn.max_pool2d", {x}, {{"pool_size", {3, 3}}, {"strides", {2, 2}}, {"padding", {1, 1}}});
  for (int64_t times : {1, 1, 2, 2, 4, 4, 8, 8}) {
    int64_t channels = times * width, stride = channels == x.shape()[1] ? 1 : 2;
    Expr shortcut = stride == 1 ? x : conv_norm(x, channels, 1, stride);
    x = relu(conv_norm(relu(conv_norm(x, channels, 3, stride)), channels, 3, 1) + shortcut);
  }
  x = op("nn.batch_flatten", {op("nn.global_avg_pool2d", {x})});
  return builder.finish(
      op("nn.bias_add", {op("nn.dense", {x, uniform({1000, 8 * width}, -0.05f, 0.05f)}), uniform({1000}, -1, 1)}));
}

#endif
