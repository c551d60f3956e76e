#include "bindings/aten/cuda_rules.h"

#include <algorithm>
#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/fallback_rules.h"
#include "ops/reduce.h"

namespace optape {
namespace {

Tensor argument(const Call& call, std::string_view name) {
  const Value* value = find_argument(call.arguments, name);
  return value != nullptr ? elements_of(*value) : Tensor();
}

Tensor output(const Arguments& outputs, size_t i) {
  return i < outputs.size() ? elements_of(outputs[i].value) : Tensor();
}

// Of several equal elements, a GPU may return the index of any.
void accept_tied_indices(const Call& call, Arguments& outputs,
                         const Arguments& judged) {
  const Tensor values = output(outputs, 0);
  const Tensor own = output(outputs, 1);
  const Tensor chosen = output(judged, 1);
  if (!own.defined() || !chosen.defined() || chosen.shape() != own.shape())
    return;
  const Rows rows(argument(call, "self"),
                  {argument(call, "dim").integer_at(0)});
  const Tensor indices = own.clone();
  for (int64_t row = 0; row < indices.numel(); ++row) {
    const int64_t index = chosen.integer_at(row);
    if (index < 0 || index >= rows.length()) continue;
    const double element = rows.matrix().at(row * rows.length() + index);
    const double value = values.at(row);
    if (element == value || (std::isnan(element) && std::isnan(value)))
      indices.data<int64_t>()[row] = index;
  }
  outputs[1].value = {TensorValue::of(indices)};
}

}  // namespace

std::string obstacle_on_cuda(const Call& call) {
  const Tensor uses_gelu = argument(call, "use_gelu");
  if (is_one_of(call, {"_transformer_encoder_layer_fwd"}) &&
      uses_gelu.defined() && uses_gelu.at(0) != 0)
    return "its GELU has the tanh form on a GPU, and the erf form on the CPU";
  if (is_one_of(call, {"_fused_sdp_choice"}))
    return "it names a kernel of the device";
  return {};
}

Arguments as_on_cuda(const Call& call, Arguments outputs,
                     const Arguments& judged) {
  if (is_one_of(call, {"median", "nanmedian", "kthvalue", "mode"}))
    accept_tied_indices(call, outputs, judged);
  return outputs;
}

int64_t stored_additions_on_cuda(const Call& call, int64_t elements) {
  if (!is_aten(call.op) || elements == 0) return 0;
  if (is_one_of(call, {"_logcumsumexp", "logcumsumexp"})) {
    const Tensor self = argument(call, "self");
    const int64_t length =
        self.rank() == 0 ? 1 : self.dim(argument(call, "dim").integer_at(0));
    // A log-sum-exp soon absorbs its terms, and so errs one way. That is worth
    // as much as the square of the number of random roundings.
    return length * length;
  }
  if (is_one_of(call, {"scatter_reduce", "index_reduce"}))
    return most_repeats(argument(call, "index"));
  // These spread each element of a gradient over its sources with atomics.
  const std::string name = aten_base_name(call.op);
  const Tensor gradient = argument(call, "grad_output");
  if (!gradient.defined() || !name.ends_with("_backward")) return 0;
  const int64_t axes = std::clamp<int64_t>(gradient.rank() - 2, 1, 3);
  const int64_t share = (gradient.numel() + elements - 1) / elements;
  if (name.find("upsample_") != std::string::npos &&
      name.find("nearest") == std::string::npos)
    return share << (name.find("cubic") != std::string::npos ? 2 * axes : axes);
  return 0;
}

}  // namespace optape
