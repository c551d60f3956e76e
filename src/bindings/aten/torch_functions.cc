#include <algorithm>

#include "bindings/aten/aten.h"
#include "bindings/aten/signatures.h"
#include "bindings/functions.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace optape {
namespace {

// Those that take what their operator takes, in its order.
constexpr std::string_view kLikeTheirOperators =
    "abs add addmm amax amin argmax argmin baddbmm bmm cat clamp clone cos "
    "cumsum div dot erf exp gather gelu index_select layer_norm leaky_relu "
    "linear log log1p log2 matmul maximum mean minimum mm mul mv neg pow "
    "reciprocal relu rms_norm rsqrt scaled_dot_product_attention sigmoid silu "
    "sin sort sqrt stack sub sum tanh topk tril triu where";

bool is_softmax(const std::string& name) {
  return name == "softmax" || name == "log_softmax";
}

Call operator_call(const Call& call) {
  const std::string name = call.function_name();
  const bool keeps_input = contains({"linear", "layer_norm", "rms_norm"}, name);
  List inputs;
  Arguments attributes;
  for (int64_t i = 0; i < std::ssize(call.arguments); ++i) {
    const auto& [key, value] = call.arguments[i];
    const bool is_positional = i < call.invocation->positional;
    if (key == "out" || key == "inplace" || key == "_stacklevel") continue;
    if (i == 0 && is_positional && (name == "cat" || name == "stack")) {
      attributes.push_back({"tensors", value});
    } else if (is_positional) {
      inputs.push_back(value);
    } else if (key != "dtype" || !value.is_none()) {
      attributes.push_back(
          {key == "input" && !keeps_input ? "self" : key, value});
    }
  }
  if (is_softmax(name)) attributes.push_back({"half_to_float", {false}});
  try {
    return make_aten_call((is_softmax(name) ? "aten._" : "aten.") + name,
                          inputs, attributes);
  } catch (const InvalidCall&) {
    throw Unsupported("these arguments of {}", call.op);
  }
}

// The arguments that receive the results.
Arguments targets_of(const Call& call) {
  const Value* out = find_argument(call.arguments, "out");
  if (out != nullptr && !out->is_none()) return leaves_of({"out", *out});
  const Value* in_place = find_argument(call.arguments, "inplace");
  if (in_place != nullptr && to_string(*in_place) == "True")
    return {call.arguments.front()};
  return {};
}

Estimate reduced_loss(const Lowering& call, const Estimate& losses,
                      const Tensor& weights) {
  const Evaluator& evaluator = call.evaluator();
  const std::string reduction = call.text("__init__.reduction", "");
  const DType dtype = losses.dtype;
  if (reduction == "none") return losses;
  // Kernels keep the running sum in the type of the data.
  if (is_narrow_float(dtype) || !contains({"sum", "mean"}, reduction))
    throw Unsupported("reduction='{}' in {}", reduction, name_of(dtype));
  const auto total = [&](const Estimate& row) {
    return sum_rows(evaluator, row.reshape({1, row.value.numel()}), dtype)
        .reshape({});
  };
  if (reduction == "sum") return total(losses);
  return elementwise(evaluator, "div",
                     {total(losses), total(Estimate::exact(weights))}, dtype);
}

Estimates lower_cross_entropy(const Lowering& call) {
  const Evaluator& evaluator = call.evaluator();
  const Tensor input = call.tensor("input");
  const Tensor target = call.tensor("target");
  const Tensor by_class = call.optional_tensor("__init__.weight");
  if (input.rank() != 2 || !is_integral(target.dtype()) ||
      target.shape() != Shape{input.dim(0)})
    throw Unsupported("anything but one class for each row of a matrix");
  const DType dtype = input.dtype();
  const Tensor chosen = Tensor::full(DType::kBool, input.shape(), 0);
  const Tensor weights = Tensor::full(dtype, target.shape(), 0);
  for (int64_t row = 0; row < input.dim(0); ++row) {
    const int64_t label = target.integer_at(row);
    if (label == call.integer("__init__.ignore_index")) continue;
    if (label < 0 || label >= input.dim(1))
      throw InvalidCall("target {} is none of {} classes", label, input.dim(1));
    chosen.select(0, row).select(0, label).copy_from(Tensor::scalar(1));
    weights.select(0, row).copy_from(
        by_class.defined() ? by_class.select(0, label) : Tensor::scalar(1));
  }
  const auto apply = [&](std::string_view function, const Estimates& inputs) {
    return elementwise(evaluator, function, inputs, dtype);
  };
  const Estimate logs = may_round(
      log_softmax(evaluator, input, dtype, {1, call.ran_on_cpu()}), dtype);
  const Estimate picked =
      sum_rows(evaluator,
               apply("where", {Estimate::exact(chosen), logs,
                               Estimate::exact(Tensor::full(dtype, {}, 0))}),
               dtype);
  const Estimate losses =
      apply("mul", {apply("neg", {picked.reshape(target.shape())}),
                    Estimate::exact(weights)});
  return {reduced_loss(call, losses, weights)};
}

}  // namespace

bool is_bound_torch_function(const Call& call) {
  static const Words names = split(kLikeTheirOperators, ' ');
  return contains({"torch", "torch.nn.functional", "torch._C._nn"},
                  call.invocation->module) &&
         (contains(names, call.function_name()) ||
          is_softmax(call.function_name()));
}

Estimates lower_torch_function(const Call& call, const Evaluator& evaluator,
                               const Arguments& judged) {
  Estimates estimates = lower_aten(operator_call(call), evaluator, judged);
  const Arguments targets = targets_of(call);
  if (targets.size() > estimates.size()) throw Unsupported("so many `out`");
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto* target = targets[i].value.get_if<TensorValue>();
    if (target == nullptr) throw Unsupported("an `out` that is no tensor");
    if (target->dtype != estimates[i].dtype)
      estimates[i] =
          cast(may_round(estimates[i], estimates[i].dtype), target->dtype);
    estimates.push_back(written_to(targets[i].name, estimates[i]));
  }
  return estimates;
}

void add_torch_classes(FunctionTable& table) {
  table["torch.CrossEntropyLoss.forward"] = {
      "(input, target)", lower_cross_entropy,
      "(weight=None, size_average=None, ignore_index=-100, reduce=None, "
      "reduction='mean', label_smoothing=0.0)"};
}

}  // namespace optape
