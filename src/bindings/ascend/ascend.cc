#include "bindings/ascend/ascend.h"

#include "core/error.h"
#include "core/text.h"
#include "ops/elementwise.h"
#include "ops/functions.h"

namespace optape {
namespace {

// As in PyTorch, a scalar does not widen a tensor of its own kind.
DType common_type(const Tensor& x, const Tensor& y) {
  const auto rank = [](const Tensor& tensor) {
    return std::tuple(info(tensor.dtype()).kind, tensor.rank() > 0,
                      size_of(tensor.dtype()));
  };
  if (rank(x) == rank(y) && x.dtype() != y.dtype())
    return is_float(x.dtype()) ? DType::kF32 : x.dtype();
  return rank(x) >= rank(y) ? x.dtype() : y.dtype();
}

Estimates lower_elementwise(const Lowering& call, std::string_view function) {
  Estimates inputs = {exact(call, "x")};
  DType dtype = inputs[0].dtype;
  if (call.has("y")) {
    dtype = common_type(call.tensor("x"), call.tensor("y"));
    inputs.push_back(exact(call, "y"));
  }
  const bool is_test = find_function(function)->is_test;
  for (Estimate& input : inputs) {
    if (!is_test && is_float(dtype)) input = may_round(input, dtype);
  }
  return {elementwise(call.evaluator(), function, inputs,
                      is_test ? DType::kBool : dtype)};
}

void require_declared(const Call& call, Estimates& estimates) {
  const List& declared = call.outcome.results;
  for (size_t i = 0; i < declared.size(); ++i) {
    const auto* tensor = declared[i].get_if<TensorValue>();
    if (i >= estimates.size()) {
      if (tensor != nullptr)
        throw InvalidCall("the row has {}, and its kernel {}",
                          counted(std::ssize(declared), "output"),
                          estimates.size());
      continue;
    }
    Estimate& estimate = estimates[i];
    if (tensor == nullptr || !estimate.value.defined()) continue;
    // An empty shape is a scalar, or an output that was not asked for.
    const bool is_unasked = i > 0 && tensor->shape.empty();
    const bool is_single =
        element_count(tensor->shape) == 1 && estimate.value.numel() == 1;
    if (!is_unasked && ((estimate.shape() != tensor->shape && !is_single) ||
                        estimate.dtype != tensor->dtype))
      throw InvalidCall(
          "the row gives output {} as {}, and its inputs give {}{}", i,
          to_string(declared[i]), name_of(estimate.dtype),
          to_string(estimate.shape()));
  }
}

}  // namespace

std::string_view ascend_function(std::string_view type) {
  static const std::map<std::string_view, std::string_view> functions = {
      {"Abs", "abs"},
      {"Add", "add"},
      {"Cos", "cos"},
      {"Equal", "eq"},
      {"Exp", "exp"},
      {"FloorDiv", "floor_divide"},
      {"FloorMod", "remainder"},
      {"Greater", "gt"},
      {"GreaterEqual", "ge"},
      {"Less", "lt"},
      {"LessEqual", "le"},
      {"Log", "log"},
      {"LogicalAnd", "logical_and"},
      {"LogicalNot", "logical_not"},
      {"LogicalOr", "logical_or"},
      {"Mul", "mul"},
      {"Muls", "mul"},
      {"Neg", "neg"},
      {"NotEqual", "ne"},
      {"Pows", "pow"},
      {"RealDiv", "div"},
      {"Relu", "relu"},
      {"Sin", "sin"},
      {"Sub", "sub"}};
  const auto found = functions.find(type);
  return found == functions.end() ? "" : found->second;
}

Estimates lower_ascend(const Call& call, const Evaluator& evaluator,
                       const Arguments& judged) {
  static const BindingTable table = [] {
    BindingTable all;
    add_ascend_attention(all);
    add_ascend_layers(all);
    add_ascend_movement(all);
    add_ascend_products(all);
    add_ascend_training(all);
    return all;
  }();
  const std::string type = split_once(call.op, '.').second;
  const Lowering lowering(call, evaluator, judged);
  const auto found = table.find(type);
  const std::string_view function = ascend_function(type);
  if (found == table.end() && function.empty())
    throw Unsupported("the kernel type {}", type);
  Estimates estimates = function.empty()
                            ? found->second(lowering)
                            : lower_elementwise(lowering, function);
  require_declared(call, estimates);
  return estimates;
}

}  // namespace optape
