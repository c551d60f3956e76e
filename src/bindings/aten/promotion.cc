#include "bindings/aten/promotion.h"

#include <array>

#include "core/error.h"
#include "ops/elementwise.h"

namespace optape {

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (info(a).kind != info(b).kind) return info(a).kind > info(b).kind ? a : b;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  // f16 with bf16, or i8 with u8.
  return is_float(a) ? DType::kF32 : DType::kI16;
}

DType default_float(const Lowering& call) {
  const DType recorded = call.recorded_dtype().value_or(DType::kF32);
  return is_float(recorded) && call.call().written.empty() ? recorded
                                                           : DType::kF32;
}

DType common_type(const Lowering& call,
                  const std::vector<std::string_view>& names) {
  // Tensors, tensors of rank 0, and Python numbers.
  std::array<std::optional<DType>, 3> tiers;
  for (const std::string_view name : names) {
    if (!call.has(name)) continue;
    const auto* tensor = call.value(name).get_if<TensorValue>();
    DType dtype = tensor != nullptr ? tensor->dtype : call.tensor(name).dtype();
    if (is_complex(dtype)) throw Unsupported("complex numbers");
    if (tensor == nullptr && is_float(dtype)) dtype = default_float(call);
    auto& tier = tiers[tensor == nullptr ? 2 : (tensor->shape.empty() ? 1 : 0)];
    tier = promote_types(tier.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const std::optional<DType>& tier : tiers) {
    if (tier && (!result || info(*tier).kind > info(*result).kind)) {
      result = tier;
    }
  }
  if (!result) throw Unsupported("a call without operands");
  return *result;
}

Estimate promoted(const Lowering& call, std::string_view name, DType dtype) {
  return may_round(Estimate::exact(call.tensor(name)), dtype);
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  return tensor.to(arithmetic_type_for(dtype)).to(dtype);
}

}  // namespace optape
