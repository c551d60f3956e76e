#include "engines/torch/torch_engine.h"

#include "bindings/bindings.h"
#include "bindings/core_calls.h"
#include "bindings/functions.h"
#include "core/error.h"
#include "engines/torch/torch_worker.h"

namespace optape {
namespace {

// The program's default type shows in a result that nothing else explains.
DType default_dtype_of(const Call& call) {
  bool has_float_input = false;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    has_float_input |= !is_integral(tensor.dtype);
  });
  DType dtype = DType::kF32;
  for_each_outcome_tensor(call.outcome, [&](const TensorValue& tensor) {
    if (is_float(tensor.dtype) && size_of(tensor.dtype) > 1)
      dtype = tensor.dtype;
  });
  return has_float_input ? DType::kF32 : dtype;
}

class TorchEngine : public Engine {
 public:
  TorchEngine(std::string device, TorchWorker& worker)
      : device_(std::move(device)), worker_(worker) {}

  Execution run(const Call& call, const Repeats& repeats) override {
    TorchRequest request{.device = device_,
                         .default_dtype = default_dtype_of(call)};
    if (is_core_op(call.op)) request.core_result = default_result_type(call);
    if (call.invocation) require_permission(call);
    request.repeats = repeats;
    return worker_.run(call, request);
  }

 private:
  // The worker narrows this down to the functions themselves.
  void require_permission(const Call& call) const {
    if (package_of(call) == "torch" ||
        worker_.allows(call.invocation->module) ||
        (device_ != "cpu" && is_bound_function(call)))
      return;
    throw Unsupported(
        "{} is not run: a source may name only tensor functions, and those of "
        "a module that you trust with --allow-import",
        call.op);
  }

  std::string device_;
  TorchWorker& worker_;
};

}  // namespace

std::unique_ptr<Engine> make_torch_engine(const std::string& device,
                                          const EngineContext& context) {
  return std::make_unique<TorchEngine>(device, context.torch_worker);
}

}  // namespace optape
