// All that a process needs to run a compiled model: a loader, which makes kernels of the device's code.
#ifndef ACCELERATOR_RUNTIME_HPP
#define ACCELERATOR_RUNTIME_HPP

#include <irpass.hpp>

#include "device.hpp"

namespace npu {

// The code and the module both come from a file, so nothing but this says that they belong together.
template <class Void>
std::vector<Void*> addresses(const std::vector<irpass::KernelTensor<Void>>& tensors, const std::vector<Image>& images) {
  require(tensors.size() == images.size(), "the program takes other tensors");
  std::vector<Void*> all;
  for (const auto& tensor : tensors) {
    const Image& image = images[all.size()];
    bool fits = tensor.dtype() == (image.is_signed ? irpass::DType::int8 : irpass::DType::uint8) &&
                tensor.shape() == irpass::Shape{image.batch, image.height, image.width, image.channels};
    require(fits, "the program takes other tensors");
    all.push_back(tensor.bytes());
  }
  return all;
}

// The weights go to the device once, and stay there until the executable ends.
inline irpass::Loader loader(std::shared_ptr<Device> device) {
  return [device](const irpass::CompiledRegion& region) -> irpass::Kernel {
    return [device, program = Device::load(region.code)](const irpass::KernelCall& call) {
      device->run(program, addresses(call.inputs, program.inputs), addresses(call.outputs, program.outputs));
    };
  };
}

}  // namespace npu

#endif
