#include "bindings/core/defaults.h"

#include <cmath>
#include <map>

#include "bindings/core/core_ops.h"
#include "core/error.h"

namespace optape {
namespace {

const TensorValue& tensor_of(const Call& call, const std::string& name) {
  const Value* value = find_argument(call.arguments, name);
  const auto* tensor =
      value != nullptr ? value->get_if<TensorValue>() : nullptr;
  if (tensor == nullptr)
    throw InvalidCall("{} needs a tensor for `{}`", call.op, name);
  return *tensor;
}

Shape product_shape(const Call& call) {
  const auto operand = [&](const std::string& name) {
    Shape shape = tensor_of(call, name).shape;
    const Value* flag = find_argument(call.arguments, "transpose_" + name);
    const Tensor transposes = flag != nullptr ? elements_of(*flag) : Tensor();
    if (shape.size() > 1 && transposes.defined() && transposes.at(0) != 0) {
      std::swap(shape.back(), shape[shape.size() - 2]);
    }
    return shape;
  };
  const Shape a = operand("a");
  const Shape b = operand("b");
  if (a.empty() || b.empty() ||
      a.back() != b[b.size() == 1 ? 0 : b.size() - 2]) {
    throw InvalidCall("matmul: shapes {} and {} cannot be multiplied",
                      to_string(a), to_string(b));
  }
  const auto batch = [](const Shape& shape) {
    return shape.size() > 2 ? slice(shape, 0, -2) : Shape();
  };
  Shape shape = broadcast_shapes(batch(a), batch(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

}  // namespace

Value default_argument(const Call& call, const std::string& name) {
  static const std::map<std::string, Value> constants = {
      {"alpha", {1.0}},
      {"beta", {1.0}},
      {"transpose_a", {false}},
      {"transpose_b", {false}},
      {"causal", {false}},
      {"keepdims", {false}},
      {"window_left", {int64_t{-1}}},
      {"window_right", {int64_t{-1}}},
      {"soft_cap", {0.0}},
      {"layout", {std::string("hsd")}},
      {"mask", {}}};
  if (const auto found = constants.find(name); found != constants.end())
    return found->second;
  if (name == "axis" && call.op.ends_with("softmax")) return {int64_t{-1}};
  if (name == "scale") {
    const Shape& q = tensor_of(call, "q").shape;
    if (!q.empty()) return {1 / std::sqrt(static_cast<double>(q.back()))};
  }
  if (name == "addend") {
    return {TensorValue::of(
        Tensor::full(default_result_type(call), result_shape(call), 0))};
  }
  if (call.op.ends_with("_norm") && (name == "weight" || name == "bias")) {
    const TensorValue& x = tensor_of(call, "x");
    if (!x.shape.empty()) {
      return {TensorValue::of(
          Tensor::full(x.dtype, {x.shape.back()}, name == "weight" ? 1 : 0))};
    }
  }
  throw InvalidCall("{} needs `{}`, which has no default", call.op, name);
}

Shape result_shape(const Call& call) {
  if (call.op == "matmul") return product_shape(call);
  if (call.op.ends_with("_norm") || call.op.ends_with("softmax"))
    return tensor_of(call, "x").shape;
  if (call.op == "attention" && tensor_of(call, "q").shape.size() > 1 &&
      tensor_of(call, "v").shape.size() == tensor_of(call, "q").shape.size()) {
    return concatenate(slice(tensor_of(call, "q").shape, 0, -1),
                       {tensor_of(call, "v").shape.back()});
  }
  return lower_core_op(call, {Evaluator::Mode::kFast, {}}).at(0).shape();
}

DType default_result_type(const Call& call) {
  for (const Argument& output : call.outcome.outputs()) {
    if (const auto* tensor = output.value.get_if<TensorValue>())
      return tensor->dtype;
  }
  if (contains({"eq", "ne", "lt", "le", "gt", "ge"}, call.op) ||
      call.op.starts_with("is") || call.op.starts_with("logical_")) {
    return DType::kBool;
  }
  const Words inputs = core_signature(call.op).inputs;
  for (const std::string& input : inputs) {
    const Value* value = find_argument(call.arguments, input);
    const auto* tensor =
        value != nullptr ? value->get_if<TensorValue>() : nullptr;
    if (tensor == nullptr || (call.op == "where" && input == "x")) continue;
    const bool is_scaled =
        find_argument(call.arguments, "a_scale") != nullptr ||
        find_argument(call.arguments, "b_scale") != nullptr;
    if (is_scaled && size_of(tensor->dtype) == 1) return DType::kF32;
    const bool widens = call.op == "matmul" && is_integral(tensor->dtype) &&
                        size_of(tensor->dtype) < 4;
    return widens ? DType::kI32 : tensor->dtype;
  }
  throw InvalidCall("{} needs a tensor for `{}`", call.op, inputs.back());
}

}  // namespace optape
