#include "engines/kernel/device.h"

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
        "'{}' is no device for a kernel; choose cpu, cuda[:N] or musa[:N]",
        name);
  }
  identity_ = {driver->dlpack_type, static_cast<int32_t>(index)};
  prefix_ = driver->prefix;
  try {
    driver_.emplace(driver->library);
    void* context = nullptr;
    call("Init", 0U);
    call("DeviceGet", &handle_, identity_.id);
    // The primary context is the one that a kernel's runtime calls use.
    call("DevicePrimaryCtxRetain", &context, handle_);
    call("CtxSetCurrent", context);
    call("StreamCreate", &stream_, 0U);
  } catch (const Error& error) {
    throw Unavailable("the device {} and its driver are needed: {}", name,
                      error.what());
  }
}

void KernelDevice::synchronize() const {
  if (driver_) call("CtxSynchronize");
}

Samples KernelDevice::time(const Repeats& repeats,
                           const std::function<void()>& enqueue,
                           const std::function<void(int64_t)>& prepare) const {
  if (is_host()) return time_repeats(repeats, enqueue, prepare);
  Samples samples(repeats.count);
  std::array<void*, 2> events = {};
  for (void*& event : events) call("EventCreate", &event, 0U);
  for (int64_t i = 0; i < repeats.count; ++i) {
    if (prepare) prepare(i);
    if (repeats.is_cold) clear_caches();
    call("EventRecord", events[0], stream_);
    enqueue();
    call("EventRecord", events[1], stream_);
    synchronize();
    float milliseconds = 0;
    call("EventElapsedTime", &milliseconds, events[0], events[1]);
    samples[i] = 1e6 * milliseconds;
  }
  for (void* event : events) call("EventDestroy_v2", event);
  return samples;
}

std::string KernelDevice::name() const {
  std::array<char, 256> text{};
  call("DeviceGetName", text.data(), static_cast<int>(text.size() - 1),
       handle_);
  return text.data();
}

std::string KernelDevice::architecture() const {
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  std::array<int, 2> numbers = {};
  call("DeviceGetAttribute", numbers.data(), kMajor, handle_);
  call("DeviceGetAttribute", &numbers[1], kMinor, handle_);
  return fmt::format("{}{}", numbers[0], numbers[1]);
}

void* KernelDevice::load_module(const std::string& image) const {
  void* module = nullptr;
  call("ModuleLoadData", &module, image.data());
  return module;
}

void* KernelDevice::find_kernel(void* module, const std::string& name) const {
  void* kernel = nullptr;
  call("ModuleGetFunction", &kernel, module, name.c_str());
  return kernel;
}

void KernelDevice::launch(void* kernel, unsigned blocks, unsigned threads,
                          void* parameter) const {
  call("LaunchKernel", kernel, blocks, 1U, 1U, threads, 1U, 1U, 0U, stream_,
       &parameter, nullptr);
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
