#pragma once

#include <memory>
#include <optional>
#include <string>

#include "worker/kernel/abi.h"
#include "worker/kernel/shared_library.h"

namespace optape {

// The device reported an error, after which its context is of no more use.
class DeviceFault : public Error {
  using Error::Error;
};

// Where a kernel's tensors lie: the host, or an accelerator whose driver is
// opened at run time.
class KernelDevice {
 public:
  // "cpu", "cuda[:N]" or "musa[:N]". Throws Unavailable.
  explicit KernelDevice(const std::string& name);

  bool is_host() const { return !driver_; }
  abi::Device identity() const { return identity_; }
  // Waits for every stream.
  void synchronize() const;

  // For an accelerator only.
  void clear_caches() const;
  std::shared_ptr<std::byte> allocate(size_t size) const;
  void upload(std::byte* target, const std::byte* source, size_t size) const;
  void download(std::byte* target, const std::byte* source, size_t size) const;

 private:
  template <typename... Parameters>
  void call(const std::string& function, Parameters... parameters) const;

  abi::Device identity_{abi::kCpu, 0};
  std::string prefix_;
  std::optional<SharedLibrary> driver_;
};

}  // namespace optape
