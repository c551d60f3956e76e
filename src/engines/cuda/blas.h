#pragma once

#include "engines/cuda/launch.h"

namespace optape {

// cuBLASLt, by the constants of its headers.
class Blas {
 public:
  // Throws Unavailable.
  Blas(const KernelDevice& device, const std::string& library);

  // Types and sizes that cuBLASLt refuses are widened, which is exact; the
  // output may then be wider than `result`.
  DeviceWork prepare(const Call& call, DType result) const;

 private:
  struct Types;

  std::optional<DeviceWork> try_types(const Call& call,
                                      const Types& types) const;
  template <typename... Parameters>
  void check(const std::string& function, Parameters... parameters) const;
  template <typename... Parameters>
  void* make(DeviceWork& work, const std::string& kind,
             Parameters... parameters) const;
  template <typename Value>
  void set(const std::string& kind, void* object, int attribute,
           Value value) const;
  void* layout(DeviceWork& work, DType dtype, const Tensor& rows) const;

  const KernelDevice& device_;
  SharedLibrary library_;
  void* handle_ = nullptr;
};

}  // namespace optape
