#include "ops/elementwise.h"

#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "core/error.h"

namespace optape {
namespace {

using Names = std::vector<std::string_view>;

// The steps of one operator, all in the arithmetic of its result type.
class Steps {
 public:
  enum class Result : uint8_t { kCommonType, kFloat };

  Steps(const Lowering& call, const Names& operands,
        Result result = Result::kCommonType)
      : call_(call), dtype_(common_type(call, operands)) {
    if (result == Result::kFloat && !is_float(dtype_)) {
      dtype_ = default_float(call);
    }
  }

  DType dtype() const { return dtype_; }

  Estimate operand(std::string_view name) const {
    return promoted(call_, name, dtype_);
  }
  // A Python number that kernels keep in their arithmetic's precision.
  Estimate factor(std::string_view name) const {
    const bool is_number = call_.value(name).get_if<TensorValue>() == nullptr;
    return promoted(call_, name,
                    is_number ? arithmetic_type_for(dtype_) : dtype_);
  }
  Estimate operator()(std::string_view function,
                      const Estimates& inputs) const {
    return elementwise(call_.evaluator(), function, inputs, dtype_);
  }
  // PyTorch does some steps in the 16-bit type itself.
  Estimate stored(const Estimate& intermediate) const {
    return is_narrow_float(dtype_) ? may_round(intermediate, dtype_)
                                   : intermediate;
  }
  Estimate stored_on_cpu(const Estimate& intermediate) const {
    return call_.ran_on_cpu() ? stored(intermediate) : intermediate;
  }

 private:
  const Lowering& call_;
  DType dtype_;
};

Binding plain(std::string_view function, const Names& names,
              Steps::Result result) {
  return [=](const Lowering& call) -> Estimates {
    const Steps step(call, names, result);
    Estimates inputs;
    for (const std::string_view name : names) {
      inputs.push_back(step.operand(name));
    }
    return {step(function, inputs)};
  };
}

// first + alpha * second, or first - alpha * second.
Binding scaled_sum(std::string_view function, std::string_view first,
                   std::string_view second) {
  return [=](const Lowering& call) -> Estimates {
    const Steps step(call, {first, second});
    Estimate term = step.operand(second);
    if (call.real("alpha", 1) != 1) {
      term = step.stored_on_cpu(step("mul", {step.operand("alpha"), term}));
    }
    return {step(function, {step.operand(first), term})};
  };
}

Estimates lower_mul(const Lowering& call) {
  const Steps step(call, {"self", "other"});
  return {step("mul", {step.operand("self"), step.factor("other")})};
}

Estimates lower_div(const Lowering& call) {
  const std::string mode = call.text("rounding_mode", "");
  if (mode == "trunc" && is_float(common_type(call, {"self", "other"}))) {
    // The quotient rounds first, and may cross a whole number.
    const Steps step(call, {"self", "other"});
    const Estimate quotient =
        step("div", {step.operand("self"), step.factor("other")});
    return {step("trunc", {step.stored(quotient)})};
  }
  if (!mode.empty()) {
    return plain(mode == "floor" ? "floor_divide" : "trunc_divide",
                 {"self", "other"}, Steps::Result::kCommonType)(call);
  }
  const Steps step(call, {"self", "other"}, Steps::Result::kFloat);
  return {step("div", {step.operand("self"), step.factor("other")})};
}

Estimates lower_rsqrt(const Lowering& call) {
  const Steps step(call, {"self"}, Steps::Result::kFloat);
  const Estimate x = step.operand("self");
  if (!is_narrow_float(step.dtype())) return {step("rsqrt", {x})};
  return {step("reciprocal", {step.stored_on_cpu(step("sqrt", {x}))})};
}

Estimates lower_pow(const Lowering& call) {
  const Steps step(call, {"self", "exponent"});
  const Estimate base = step.operand("self");
  const bool is_number =
      call.value("exponent").get_if<TensorValue>() == nullptr;
  const double exponent = is_number ? call.real("exponent") : 0;
  // These exponents have kernels of their own.
  if (exponent == 2) return {step("square", {base})};
  if (exponent == 3) {
    return {step("mul", {step.stored(step("square", {base})), base})};
  }
  if (exponent == -2 && is_float(step.dtype())) {
    return {step("reciprocal", {step.stored(step("square", {base}))})};
  }
  if (std::abs(exponent) == 0.5) {
    const Estimate root =
        exponent > 0 ? step("sqrt", {base}) : lower_rsqrt(call)[0];
    if (step.dtype() != DType::kF16 || !base.value.defined()) return {root};
    // In f16 some back ends call pow, which parts from a root at -inf and -0.
    const Estimate value = Estimate::exact(base.value.to(DType::kF64));
    const auto equals = [](const Estimate& x, double number) {
      return elementwise({}, "eq", {x, Estimate::exact(Tensor::scalar(number))},
                         DType::kBool)
          .value;
    };
    const Tensor power =
        elementwise({}, "pow",
                    {value, Estimate::exact(Tensor::scalar(exponent))},
                    DType::kF64)
            .value;
    return {or_else_where(equals(value, 0),
                          or_else_where(equals(value, -INFINITY), root, power),
                          power)};
  }
  return {step("pow", {base, step.operand("exponent")})};
}

// self + value * (tensor1 * tensor2), or with a quotient.
Binding accumulated(std::string_view function) {
  return [=](const Lowering& call) -> Estimates {
    const Steps step(call, {"self", "tensor1", "tensor2"});
    const Estimate scaled =
        step("mul", {step.factor("value"), step.operand("tensor1")});
    return {step("add", {step.operand("self"),
                         step(function, {scaled, step.operand("tensor2")})})};
  };
}

Estimates lower_lerp(const Lowering& call) {
  const Steps step(call, {"self", "end", "weight"});
  const Estimate start = step.operand("self");
  const Estimate difference = step("sub", {step.operand("end"), start});
  // From a weight of one half on, kernels step back from the end instead.
  const Estimate weight = step.factor("weight");
  const Estimate one = Estimate::exact(Tensor::scalar(1));
  const Estimate is_near =
      elementwise(call.evaluator(), "lt",
                  {Estimate::exact(step("abs", {weight}).value),
                   Estimate::exact(Tensor::scalar(0.5))},
                  DType::kBool);
  const Estimate base = step("where", {is_near, start, step.operand("end")});
  const Estimate share =
      step("where", {is_near, weight, step("sub", {weight, one})});
  return {step("add", {base, step("mul", {share, difference})})};
}

Estimates lower_clamp(const Lowering& call, std::string_view low,
                      std::string_view high) {
  const Steps step(call, {"self", low, high});
  Estimate result = step.operand("self");
  if (call.has(low)) result = step("maximum", {result, step.operand(low)});
  if (call.has(high)) result = step("minimum", {result, step.operand(high)});
  return {result};
}

// `above` where self exceeds the threshold or is NaN, and `below` elsewhere.
Estimate by_threshold(const Lowering& call, const Steps& step,
                      const Tensor& threshold, const Estimate& above,
                      const Estimate& below) {
  const Estimate is_below = elementwise(
      call.evaluator(), "le",
      {Estimate::exact(call.tensor("self")), Estimate::exact(threshold)},
      DType::kBool);
  return step("where", {is_below, below, above});
}

Estimates lower_leaky_relu(const Lowering& call) {
  const Steps step(call, {"self"});
  const Estimate x = step.operand("self");
  return {by_threshold(call, step, Tensor::scalar(0), x,
                       step("mul", {x, step.factor("negative_slope")}))};
}

Estimates lower_threshold_backward(const Lowering& call) {
  const Steps step(call, {"self", "grad_output"});
  // Back ends differ in the type that they compare a threshold in.
  if (call.real("threshold") != 0)
    throw Unsupported("a threshold other than 0");
  const Tensor zero = Tensor::integer_scalar(0);
  return {by_threshold(call, step, zero, step.operand("grad_output"),
                       Estimate::exact(zero))};
}

Estimates lower_hardtanh(const Lowering& call) {
  if (!is_float(call.layout("self").dtype)) throw Unsupported("integers");
  return lower_clamp(call, "min_val", "max_val");
}

Estimates lower_where(const Lowering& call) {
  const Steps step(call, {"self", "other"});
  return {step("where", {Estimate::exact(call.tensor("condition")),
                         step.operand("self"), step.operand("other")})};
}

Estimates lower_masked_fill(const Lowering& call) {
  const Steps step(call, {"self"});
  const Tensor fill = converted(call.tensor("value"), step.dtype());
  return {step("where", {Estimate::exact(call.tensor("mask")),
                         Estimate::exact(fill), step.operand("self")})};
}

Estimates lower_gelu(const Lowering& call) {
  const bool is_tanh = call.text("approximate", "none") == "tanh";
  return plain(is_tanh ? "gelu_tanh" : "gelu", {"self"},
               Steps::Result::kFloat)(call);
}

Estimates lower_bitwise_not(const Lowering& call) {
  const bool is_bool = call.layout("self").dtype == DType::kBool;
  return plain(is_bool ? "logical_not" : "bitwise_not", {"self"},
               Steps::Result::kCommonType)(call);
}

Binding whole_number(std::string_view function) {
  return [=](const Lowering& call) -> Estimates {
    const Tensor self = call.tensor("self");
    if (is_integral(self.dtype())) return {Estimate::exact(self)};
    return plain(function, {"self"}, Steps::Result::kCommonType)(call);
  };
}

// Comparisons convert both sides for certain: bf16(0.1) == 0.1 is true.
Binding predicate(std::string_view function, const Names& names) {
  return [=](const Lowering& call) -> Estimates {
    const DType dtype = common_type(call, names);
    Estimates inputs;
    for (const std::string_view name : names) {
      inputs.push_back(Estimate::exact(converted(call.tensor(name), dtype)));
    }
    return {elementwise(call.evaluator(), function, inputs, DType::kBool)};
  };
}

void add_function_rows(BindingTable& table) {
  using enum Steps::Result;
  const Names one = {"self"};
  const Names two = {"self", "other"};
  for (const char* name :
       {"acos", "asin", "atan", "cos", "erf", "exp", "exp2", "expm1", "log",
        "log10", "log1p", "log2", "reciprocal", "sigmoid", "silu", "sin",
        "sqrt", "tan", "tanh"}) {
    table[name] = plain(name, one, kFloat);
  }
  for (const char* name : {"abs", "neg", "relu", "sign"}) {
    table[name] = plain(name, one, kCommonType);
  }
  for (const char* name : {"bitwise_and", "bitwise_or", "bitwise_xor",
                           "bitwise_left_shift", "bitwise_right_shift",
                           "floor_divide", "maximum", "minimum", "remainder"}) {
    table[name] = plain(name, two, kCommonType);
  }
  table["__lshift__"] = table["bitwise_left_shift"];
  table["__rshift__"] = table["bitwise_right_shift"];
  table["atan2"] = plain("atan2", two, kFloat);
  for (const char* name : {"ceil", "floor", "round", "trunc"}) {
    table[name] = whole_number(name);
  }
  for (const char* name : {"isinf", "isnan", "logical_not"}) {
    table[name] = predicate(name, one);
  }
  for (const char* name : {"eq", "ge", "gt", "le", "lt", "ne", "logical_and",
                           "logical_or", "logical_xor"}) {
    table[name] = predicate(name, two);
  }
}

}  // namespace

void add_aten_elementwise(BindingTable& table) {
  add_function_rows(table);
  table["add"] = scaled_sum("add", "self", "other");
  table["sub"] = scaled_sum("sub", "self", "other");
  table["rsub"] = scaled_sum("sub", "other", "self");
  table["mul"] = lower_mul;
  table["div"] = lower_div;
  table["pow"] = lower_pow;
  table["rsqrt"] = lower_rsqrt;
  table["addcmul"] = accumulated("mul");
  table["addcdiv"] = accumulated("div");
  table["lerp"] = lower_lerp;
  table["where"] = lower_where;
  table["leaky_relu"] = lower_leaky_relu;
  table["threshold_backward"] = lower_threshold_backward;
  table["hardtanh"] = lower_hardtanh;
  table["masked_fill"] = lower_masked_fill;
  table["gelu"] = lower_gelu;
  table["bitwise_not"] = lower_bitwise_not;
  for (const char* name : {"clamp", "clamp_min", "clamp_max"}) {
    table[name] = [](const Lowering& call) {
      return lower_clamp(call, "min", "max");
    };
  }
}

}  // namespace optape
