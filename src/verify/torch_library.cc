#include "verify/torch_library.h"

#include "bindings/aten/cuda_rules.h"
#include "core/error.h"

namespace optape {
namespace {

class TorchLibrary : public OperatorLibrary {
 public:
  explicit TorchLibrary(const ReferenceRequest& asked) : asked_(asked) {}

  const Graph* decompose(const Call& call) override {
    try {
      return asked_.worker->decompose(call);
    } catch (const Unavailable&) {
      return nullptr;  // Running the operator says so, if it comes to that.
    }
  }

  Tensors run(const Call& call) override {
    Arguments outputs;
    try {
      outputs = asked_.worker->run(call, {.default_dtype = DType::kF64})
                    .outcome.outputs();
    } catch (const InvalidCall& error) {
      throw Unsupported("{} does not run in float64: {}", call.op,
                        error.what());
    }
    if (call.op == asked_.call.op && asked_.device.starts_with("cuda"))
      outputs = as_on_cuda(call, std::move(outputs), asked_.outcome.outputs());
    Tensors results;
    for (const Argument& output : outputs) {
      results.push_back(elements_of(output.value));
      if (!results.back().defined() && !output.value.is_none())
        throw Unsupported("{} returns {}", call.op, to_string(output.value));
    }
    return results;
  }

 private:
  const ReferenceRequest& asked_;
};

}  // namespace

Simulated simulate_for(const ReferenceRequest& asked,
                       SimulationRequest request) {
  TorchLibrary library(asked);
  request.conditions.numerics = asked.evaluator.numerics;
  request.conditions.device = asked.device;
  request.conditions.library = asked.worker != nullptr ? &library : nullptr;
  request.effort = asked.effort;
  return simulate(std::move(request));
}

std::optional<DType> narrow_type_of(const Call& call) {
  std::optional<DType> narrow;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    if (tensor.dtype == DType::kBF16 ||
        (tensor.dtype == DType::kF16 && !narrow))
      narrow = tensor.dtype;
  });
  return narrow;
}

DType permitted_type(const Call& call, DType returned) {
  std::optional<DType> coarsest;
  for (const Argument& argument : call.arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      DType dtype = DType::kOpaque;
      if (const auto* tensor = leaf.get_if<TensorValue>())
        dtype = real_part(tensor->dtype);
      if (const auto* symbol = leaf.get_if<Symbol>())
        dtype = real_part(find_dtype(symbol->name).value_or(dtype));
      if (is_float(dtype) &&
          (!coarsest || unit_roundoff(dtype) > unit_roundoff(*coarsest)))
        coarsest = dtype;
    });
  }
  const bool is_too_coarse = coarsest && is_float(returned) &&
                             unit_roundoff(returned) > unit_roundoff(*coarsest);
  return is_too_coarse ? *coarsest : returned;
}

}  // namespace optape
