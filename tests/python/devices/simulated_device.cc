// A PyTorch device whose memory is the host's, and whose kernels are the CPU's.
// It counts the bytes that are copied from it to the host.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

namespace {

constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
int64_t copied_bytes = 0;

struct Guard : c10::impl::NoOpDeviceGuardImpl<kType> {
  c10::Device getDevice() const override { return {kType, 0}; }
  c10::Device exchangeDevice(c10::Device /*device*/) const override {
    return getDevice();
  }
  void synchronizeStream(const c10::Stream& /*stream*/) const override {}
};
C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override {
    return true;
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    return c10::GetCPUAllocator();
  }
};

// The same memory, as a tensor of the CPU or of the device.
at::Tensor relabelled(const at::Tensor& tensor, bool is_on_device) {
  const c10::Storage& storage = tensor.storage();
  c10::DataPtr memory(
      storage.mutable_data(), new c10::Storage(storage),
      [](void* owner) { delete static_cast<c10::Storage*>(owner); },
      is_on_device ? c10::Device(kType, 0) : c10::Device(c10::kCPU));
  auto twin = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage({}, storage.nbytes(), std::move(memory),
                   c10::GetCPUAllocator(), !is_on_device),
      c10::DispatchKeySet(is_on_device ? c10::DispatchKey::PrivateUse1
                                       : c10::DispatchKey::CPU),
      tensor.dtype());
  twin.unsafeGetTensorImpl()->set_sizes_and_strides(
      tensor.sizes(), tensor.strides(), tensor.storage_offset());
  return twin;
}

c10::IValue relabelled(const c10::IValue& value, bool is_on_device) {
  if (value.isDevice()) return c10::Device(c10::kCPU);
  if (value.isList()) {
    c10::impl::GenericList list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i)
      list.set(i, relabelled(list.get(i), is_on_device));
    return list;
  }
  const bool moves = value.isTensor() && value.toTensor().defined() &&
                     value.toTensor().is_cpu() == is_on_device;
  return moves ? relabelled(value.toTensor(), is_on_device) : value;
}

// The kernel may have resized its output.
void follow(const at::Tensor& original, const at::Tensor& twin) {
  c10::TensorImpl* impl = original.unsafeGetTensorImpl();
  if (twin.storage().data() != original.storage().data())
    impl->set_storage_keep_dtype(relabelled(twin, true).storage());
  impl->set_sizes_and_strides(twin.sizes(), twin.strides(),
                              twin.storage_offset());
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const torch::jit::Stack given =
      torch::jit::pop(*stack, schema.arguments().size());
  torch::jit::Stack twins;
  for (const c10::IValue& value : given)
    twins.push_back(relabelled(value, false));
  torch::jit::Stack results = twins;
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &results);
  for (const c10::IValue& result : results) {
    const auto same = std::ranges::find_if(twins, [&](const c10::IValue& twin) {
      return result.isTensor() && twin.isTensor() &&
             twin.isSameIdentity(result);
    });
    stack->push_back(same == twins.end() ? relabelled(result, true)
                                         : given[same - twins.begin()]);
    if (same != twins.end() && result.toTensor().defined())
      follow(stack->back().toTensor(), result.toTensor());
  }
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target,
                     bool /*non_blocking*/) {
  if (target.is_cpu()) copied_bytes += static_cast<int64_t>(target.nbytes());
  relabelled(target, false).copy_(relabelled(source, false));
  return target;
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", &copy_from);
}

}  // namespace

extern "C" void start() {
  // PyTorch uses it until the process ends.
  static auto* const kHooks = new Hooks;
  at::RegisterPrivateUse1HooksInterface(kHooks);
}

extern "C" int64_t bytes_copied_to_host() { return copied_bytes; }
