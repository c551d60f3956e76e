#include "ops/elementwise.h"
#include <algorithm>
#include "core/error.h"
#include "ops/functions.h"
#include "ops/schema.h"

namespace optape {
namespace {

Estimates evaluate_gelu(const Lowering& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") {
    throw InvalidCall("gelu: approximate is '{}'; it may be 'none' or 'tanh'",
                      form);
  }
  return {elementwise(call.evaluator(), form == "tanh" ? "gelu_tanh" : "gelu",
                      {Estimate::exact(call.tensor("x"))},
                      arithmetic_type(call, "x"))};
}

Estimates evaluate_copy(const Lowering& call) {
  const Tensor x = call.tensor("x");
  return {cast(Estimate::exact(x), call.recorded_dtype().value_or(x.dtype()))};
}

Estimates evaluate_function(const Lowering& call) {
  const std::string& name = call.call().op;
  const Words& inputs = op_named(name).inputs;
  const auto is_tensor = [&](const std::string& input) {
    return call.value(input).get_if<TensorValue>() != nullptr;
  };
  const auto last_tensor =
      std::find_if(inputs.rbegin(), inputs.rend(), is_tensor);
  const std::string& typed =
      last_tensor == inputs.rend() ? inputs[0] : *last_tensor;
  const DType data = call.tensor(typed).dtype();
  const bool compares = call.recorded_dtype() == DType::kBool;
  Estimates operands;
  for (const std::string& input : inputs) {
    const Tensor operand = call.tensor(input);
    // A number may be rounded to the tensors' type, and is to compare it.
    if (is_tensor(input) || !is_float(data)) {
      operands.push_back(Estimate::exact(operand));
    } else {
      operands.push_back(compares ? Estimate::exact(operand.to(data))
                                  : may_round(Estimate::exact(operand), data));
    }
  }
  Estimate result =
      elementwise(call.evaluator(), name, operands,
                  compares ? DType::kBool : arithmetic_type(call, typed));
  if (compares && !result.budget.is_exact()) result.dtype = data;
  return {result};
}

// The condition of `where` is no data.
DType function_type(const Lowering& call) {
  const std::string& name = call.call().op;
  if (find_function(name)->is_test) return DType::kBool;
  for (const char* input : {"x", "y", "z"}) {
    const auto* tensor = call.value(input).get_if<TensorValue>();
    if (tensor != nullptr && (name != "where" || *input != 'x'))
      return tensor->dtype;
  }
  throw InvalidCall("{} needs a tensor for `{}`", name,
                    op_named(name).inputs.back());
}

const bool kHasGelu = add_op({
    .name = "gelu",
    .summary = "GELU, with `erf` or, if `approximate` is `tanh`, with that",
    .inputs = {"x"},
    .attributes = {"approximate"},
    .evaluate = evaluate_gelu,
});

const bool kHasCopy = add_op({
    .name = "copy",
    .summary = "`x`, converted to the output's type",
    .inputs = {"x"},
    .evaluate = evaluate_copy,
});

// Each row of ops/functions.cc is an op too, unless it has a schema above.
const bool kHasFunctions = [] {
  for (const std::string_view name : function_names()) {
    Words inputs = {"x", "y", "z"};
    inputs.resize(find_function(name)->arity);
    add_op({.name = std::string(name),
            .summary = "each element, with broadcasting",
            .inputs = inputs,
            .required_inputs = inputs.size(),
            .evaluate = evaluate_function,
            .type_rule = function_type});
  }
  return true;
}();

}  // namespace
}  // namespace optape
