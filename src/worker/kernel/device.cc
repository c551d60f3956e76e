#include "worker/kernel/device.h"

#include <algorithm>
#include <array>

#include "core/text.h"

namespace optape {
namespace {

// Each has the driver API of CUDA under a prefix of its own.
struct Driver {
  std::string_view name;
  const char* library;
  const char* prefix;
  int32_t dlpack_type;
};

constexpr std::array<Driver, 2> kDrivers = {
    {{"cuda", "libcuda.so.1", "cu", 2}, {"musa", "libmusa.so", "mu", 12}}};

}  // namespace

template <typename... Parameters>
void KernelDevice::call(const std::string& function,
                        Parameters... parameters) const {
  const int status = driver_->call(prefix_ + function, parameters...);
  if (status == 0) return;
  const char* text = nullptr;
  driver_->call(prefix_ + "GetErrorString", status, &text);
  throw DeviceFault("{}{}: {} (status {})", prefix_, function,
                    text != nullptr ? text : "failed", status);
}

KernelDevice::KernelDevice(const std::string& name) {
  if (name == "cpu") return;
  const auto [kind, number] = split_once(name, ':');
  const auto* driver = std::ranges::find(kDrivers, kind, &Driver::name);
  const int64_t index = number.empty() ? 0 : parse_integer(number).value_or(-1);
  if (driver == kDrivers.end() || index < 0 || index > INT32_MAX) {
    throw Unavailable(
        "'{}' is no device for a kernel module; choose cpu, cuda[:N] or "
        "musa[:N]",
        name);
  }
  identity_ = {driver->dlpack_type, static_cast<int32_t>(index)};
  prefix_ = driver->prefix;
  try {
    driver_.emplace(driver->library);
    int device = 0;
    void* context = nullptr;
    call("Init", 0U);
    call("DeviceGet", &device, identity_.id);
    // The primary context is the one that a kernel's runtime calls use.
    call("DevicePrimaryCtxRetain", &context, device);
    call("CtxSetCurrent", context);
  } catch (const Error& error) {
    throw Unavailable("the module needs the device {} and its driver: {}", name,
                      error.what());
  }
}

void KernelDevice::synchronize() const {
  if (driver_) call("CtxSynchronize");
}

std::shared_ptr<std::byte> KernelDevice::allocate(size_t size) const {
  std::byte* memory = nullptr;
  call("MemAlloc_v2", &memory, size);
  return {memory, [this](std::byte* pointer) {
            driver_->call(prefix_ + "MemFree_v2", pointer);
          }};
}

void KernelDevice::clear_caches() const {
  constexpr size_t kLargerThanAnyCache = 256 << 20;
  const std::shared_ptr<std::byte> ballast = allocate(kLargerThanAnyCache);
  call("MemsetD8_v2", ballast.get(), uint8_t{0}, kLargerThanAnyCache);
  synchronize();
}

void KernelDevice::upload(std::byte* target, const std::byte* source,
                          size_t size) const {
  call("MemcpyHtoD_v2", target, source, size);
  // The copy may still be under way, and a kernel may use a stream of its own.
  synchronize();
}

void KernelDevice::download(std::byte* target, const std::byte* source,
                            size_t size) const {
  call("MemcpyDtoH_v2", target, source, size);
}

}  // namespace optape
