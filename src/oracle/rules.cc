#include "oracle/rules.h"

#include "bindings/aten/aten.h"
#include "core/error.h"

namespace optape {
namespace {

const Arguments& no_outputs() {
  static const Arguments none;
  return none;
}

}  // namespace

NodeCall::NodeCall(const Call& call, Arithmetic& arithmetic)
    : Lowering(call, {}, no_outputs()), math(arithmetic) {}

Real NodeCall::input(std::string_view name) const {
  return math.of(optional_tensor(name));
}

Real NodeCall::operand(std::string_view name) const {
  const auto* given = value(name).get_if<TensorValue>();
  if (given == nullptr) return math.stored(factor(name));
  return given->dtype == math.storage() || given->dtype == DType::kBool
             ? input(name)
             : math.stored(input(name));
}

Real NodeCall::factor(std::string_view name, double otherwise) const {
  return value(name).get_if<TensorValue>() != nullptr
             ? input(name)
             : math.constant(real(name, otherwise));
}

bool NodeCall::wants(std::string_view name, size_t item) const {
  if (!has(name)) return true;
  const std::vector<Tensor> flags = tensors(name);
  return item < flags.size() && flags[item].defined() && flags[item].at(0) != 0;
}

std::string_view NodeCall::first_of(
    std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (has(name)) return name;
  }
  return *names.begin();
}

const Rule* find_rule(const std::string& op) {
  static const RuleTable table = [] {
    RuleTable all;
    for (const auto add :
         {add_activation_rules, add_ascend_rules, add_attention_rules,
          add_indexing_rules, add_loss_rules, add_norm_rules,
          add_optimizer_rules, add_pointwise_rules, add_pooling_rules,
          add_product_rules, add_random_rules, add_reduction_rules,
          add_view_rules})
      add(all);
    return all;
  }();
  const auto found = table.find(is_aten(op) ? aten_base_name(op) : op);
  return found == table.end() ? nullptr : &found->second;
}

Exponentials::Exponentials(const Real& x, const Shape& axes) {
  const Tensor shifts = x.largest(axes).value.to(DType::kF64).clone();
  for (double& one : std::span(shifts.data<double>(), shifts.numel())) {
    if (std::isinf(one)) one = 0;
  }
  shift = x.with(shifts);
  terms = (x - shift).map("exp");
  total = terms.sum(axes);
  // A kernel may keep only shift + log(total), whose rounding grows with shift.
  if (x.math->run().noise && x.math->run().conditions.allows_rewrites)
    total = x.math->with_error_of(total, total * shift, {4});
}

Tensor zeros(const Shape& shape) { return Tensor::full(DType::kF64, shape, 0); }

}  // namespace optape
