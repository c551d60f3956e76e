#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "ops/norm.h"
#include "ops/softmax.h"

namespace optape {
namespace {

Binding along_axis(bool is_log) {
  return [is_log](const Lowering& call) -> Estimates {
    const Tensor self = call.tensor("self");
    const DType dtype = call.dtype("dtype").value_or(
        call.flag("half_to_float") ? DType::kF32 : self.dtype());
    const int64_t axis = normalize_axis(call.integer("dim"), self.rank());
    // On the CPU, log_softmax stores them along the last axis, and softmax
    // along the others.
    const bool stores =
        call.ran_on_cpu() && is_log == (axis >= self.rank() - 1);
    return {(is_log ? log_softmax : softmax)(
        call.evaluator(), converted(self, dtype), dtype, {axis, stores})};
  };
}

Normalized lower_layer_norm(const Lowering& call) {
  call.ignore({"cudnn_enable"});
  return layer_norm(call.evaluator(), call.tensor("input"),
                    std::ssize(call.integers("normalized_shape")),
                    call.optional_tensor("weight"),
                    call.optional_tensor("bias"), call.real("eps"));
}

Normalized lower_rms_norm(const Lowering& call) {
  const Tensor input = call.tensor("input");
  const double machine_epsilon =
      2 * unit_roundoff(arithmetic_type_for(input.dtype()));
  return rms_norm(
      call.evaluator(), input, std::ssize(call.integers("normalized_shape")),
      call.optional_tensor("weight"), call.real("eps", machine_epsilon));
}

}  // namespace

void add_aten_norms(BindingTable& table) {
  table["_softmax"] = table["_safe_softmax"] = along_axis(false);
  table["_log_softmax"] = along_axis(true);
  table["layer_norm"] = [](const Lowering& call) -> Estimates {
    return {lower_layer_norm(call).output};
  };
  table["native_layer_norm"] = [](const Lowering& call) -> Estimates {
    const Normalized result = lower_layer_norm(call);
    return {result.output, result.mean, result.inverse_deviation};
  };
  table["rms_norm"] = [](const Lowering& call) -> Estimates {
    return {lower_rms_norm(call).output};
  };
  table["_fused_rms_norm"] = [](const Lowering& call) -> Estimates {
    const Normalized result = lower_rms_norm(call);
    return {result.output, result.inverse_deviation};
  };
}

}  // namespace optape
