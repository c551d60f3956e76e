#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/shared_library.h"
#include "engines/kernel/abi.h"
#include "kernels/timing.h"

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

  // On an accelerator, by events on its stream. `prepare` is as for
  // time_repeats.
  Samples time(const Repeats& repeats, const std::function<void()>& enqueue,
               const std::function<void(int64_t)>& prepare = nullptr) const;

  // For an accelerator only. The stream is ordered with the default one.
  void* stream() const { return stream_; }
  std::string name() const;
  std::string architecture() const;  // As "90".
  void* load_module(const std::string& image) const;
  void* find_kernel(void* module, const std::string& name) const;
  void launch(void* kernel, unsigned blocks, unsigned threads,
              void* parameter) const;
  std::shared_ptr<std::byte> allocate(size_t size) const;
  void upload(std::byte* target, const std::byte* source, size_t size) const;
  void download(std::byte* target, const std::byte* source, size_t size) const;

 private:
  template <typename... Parameters>
  void call(const std::string& function, Parameters... parameters) const;

  void clear_caches() const;

  int handle_ = 0;
  void* stream_ = nullptr;
  abi::Device identity_{abi::kCpu, 0};
  std::string prefix_;
  std::optional<SharedLibrary> driver_;
};

}  // namespace optape
