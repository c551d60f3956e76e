#include "bindings/aten/aten.h"

#include "bindings/aten/quantised.h"
#include "core/error.h"
#include "ops/elementwise.h"

namespace optape {
namespace {

const BindingTable& table() {
  static const BindingTable all = [] {
    BindingTable bindings;
    add_aten_attention(bindings);
    add_aten_creation(bindings);
    add_aten_dropout(bindings);
    add_aten_elementwise(bindings);
    add_aten_matmul(bindings);
    add_aten_movement(bindings);
    add_aten_norms(bindings);
    add_aten_reductions(bindings);
    add_int4_products(bindings);
    add_quantised_tensors(bindings);
    add_scaled_products(bindings);
    return bindings;
  }();
  return all;
}

}  // namespace

std::string aten_base_name(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  op = op.substr(0, op.find('.'));
  if (op.ends_with('_') && !op.ends_with("__")) op.remove_suffix(1);
  return std::string(op);
}

std::vector<std::string> bound_aten_names() {
  std::vector<std::string> names;
  for (const auto& entry : table()) names.push_back(entry.first);
  return names;
}

Estimates lower_aten(const Call& call, const Evaluator& evaluator,
                     const Arguments& judged) {
  if (const std::vector<Call> parts = split_foreach(call); !parts.empty()) {
    Estimates estimates;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Arguments own =
          i < judged.size() ? Arguments{judged[i]} : Arguments();
      estimates.push_back(lower_aten(parts[i], evaluator, own).at(0));
    }
    return estimates;
  }
  const auto found = table().find(aten_base_name(call.op));
  if (found == table().end()) throw Unsupported("this operator");
  const Lowering lowering(call, evaluator, judged);
  Estimates estimates = found->second(lowering);
  // A result goes into the written argument of the same rank, in its type.
  for (size_t i = 0; i < std::min(call.written.size(), estimates.size()); ++i) {
    Estimate& estimate = estimates[i];
    const DType dtype = lowering.layout(call.written[i]).dtype;
    if (estimate.value.defined() && estimate.dtype != dtype) {
      estimate = cast(may_round(estimate, estimate.dtype), dtype);
    }
  }
  lowering.ignore(
      {"device", "layout", "memory_format", "non_blocking", "pin_memory"});
  lowering.require_all_read();
  return estimates;
}

}  // namespace optape
