#pragma once

#include "core/call.h"
#include "engines/kernel/device.h"

namespace optape {

// One core op on a device, ready to be run any number of times.
struct DeviceWork {
  struct Output {
    Tensor on_host;
    std::byte* on_device;
  };

  std::byte* upload(const KernelDevice& device, const Tensor& tensor);
  // It starts as NaN.
  std::byte* add_output(const KernelDevice& device, DType dtype,
                        const Shape& shape);

  std::function<void()> enqueue;  // On the device's stream.
  std::vector<Output> outputs;
  std::vector<std::shared_ptr<void>> resources;
  Numerics numerics;  // The reduced-precision arithmetic that it uses.
};

// `call` is in the form of ops/offload.h, and `module` holds kernels.cu. Throws
// Unsupported.
DeviceWork prepare_kernel(const KernelDevice& device, void* module,
                          const Call& call, DType result);

}  // namespace optape
