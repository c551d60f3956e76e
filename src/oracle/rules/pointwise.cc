#include <cmath>

#include "bindings/aten/promotion.h"
#include "core/error.h"
#include "oracle/rules.h"

namespace optape {
namespace {

template <double (*kFunction)(double)>
void apply_unary(int64_t count, const double* x, const double* /*y*/,
                 const double* /*z*/, double* result) {
  for (int64_t i = 0; i < count; ++i) result[i] = kFunction(x[i]);
}

// A function of the maths library that no core op needs.
template <double (*kFunction)(double)>
Rule from_library() {
  return {[](const NodeCall& call) -> Reals {
    // They are all as good as exp, whose error grows with its argument.
    Function function = *find_function("exp");
    function.loop = apply_unary<kFunction>;
    return {call.math.apply(function, call.input("self"))};
  }};
}

Rule scaled_sum(std::string_view function, std::string_view first,
                std::string_view second) {
  return {[=](const NodeCall& call) -> Reals {
    Real term = call.operand(second);
    if (call.real("alpha", 1) != 1)
      term = (call.operand("alpha") * term).stored();
    return {call.operand(first).map(function, term)};
  }};
}

// The floor or truncation of a quotient. Only where the quotient is about to
// round to a whole number can kernels differ.
Real whole_quotient(const NodeCall& call, std::string_view function) {
  return (call.operand("self") / call.operand("other")).stored().map(function);
}

Reals divide(const NodeCall& call) {
  const std::string mode = call.text("rounding_mode", "");
  if (!mode.empty())
    return {whole_quotient(call, mode == "floor" ? "floor" : "trunc")};
  return {call.operand("self") / call.factor("other")};
}

Rule remainder_after(std::string_view function) {
  return {[=](const NodeCall& call) -> Reals {
    const Real x = call.operand("self");
    const Real y = call.operand("other");
    return {x - (x / y).map(function) * y};
  }};
}

Reals raise(const NodeCall& call) {
  const Real base = call.operand("self");
  if (call.value("exponent").get_if<TensorValue>() == nullptr) {
    const double exponent = call.real("exponent");
    if (exponent == 1) return {base};
    if (exponent == 2) return {base * base};
    if (exponent == 3) return {(base * base).stored() * base};
    if (exponent == 0.5) return {base.map("sqrt")};
    if (exponent == -0.5) return {1 / base.map("sqrt").stored()};
    if (exponent == -2) return {1 / (base * base).stored()};
  }
  return {base.map("pow", call.operand("exponent"))};
}

Reals clamp_between(const NodeCall& call) {
  Real x = call.operand("self");
  const std::string_view low = call.first_of({"min", "min_val"});
  const std::string_view high = call.first_of({"max", "max_val"});
  if (call.has(low)) x = x.map("maximum", call.operand(low));
  if (call.has(high)) x = x.map("minimum", call.operand(high));
  return {x};
}

// Both sides are converted for certain: bf16(0.1) == 0.1 is true.
Rule comparison(std::string_view function) {
  return {[=](const NodeCall& call) -> Reals {
            const DType dtype = common_type(call, {"self", "other"});
            if (!is_float(dtype)) throw Unsupported("integers");
            const auto side = [&](std::string_view name) {
              const auto* tensor = call.value(name).get_if<TensorValue>();
              const Tensor given = call.tensor(name);
              return call.math.of(tensor != nullptr && tensor->dtype == dtype
                                      ? given
                                      : converted(given, dtype));
            };
            return {side("self").map(function, side("other"))};
          },
          Rule::Kind::kAnyType};
}

// A conversion to 16 bits is noise, since a fused kernel may leave it out. One
// to an integer or to 8 bits is part of the meaning, and is a step.
Real convert_to(const NodeCall& call, const Tensor& x) {
  const DType dtype = call.math.storage();
  if (is_float(dtype) && size_of(dtype) > 1) {
    const bool is_held =
        is_float(x.dtype()) &&
        (x.dtype() == dtype || size_of(x.dtype()) < size_of(dtype));
    return is_held || x.dtype() == DType::kF64 ? x : x.to(DType::kF64);
  }
  const Tensor result = x.to(dtype);
  return is_float(x.dtype()) ? call.math.choice(result) : result;
}

Reals copy_into(const NodeCall& call) {
  const Shape& shape = call.layout("self").shape;
  Tensor source = call.tensor("src");
  while (source.rank() > std::ssize(shape) && source.dim(0) == 1)
    source = source.select(0, 0);
  return {convert_to(call, source).value.expand(shape)};
}

Reals replace_non_finite(const NodeCall& call) {
  const Real x = call.input("self");
  const double max = info(call.math.storage()).max;
  const Real bounded = where(x.map("gt", 0), call.real("posinf", max),
                             call.real("neginf", -max));
  return {where(x.map("isnan"), call.real("nan", 0),
                where(x.map("isinf"), bounded, x))};
}

void add_function_rules(RuleTable& table) {
  for (const char* name :
       {"abs",  "acos", "asin",  "atan",  "ceil",       "cos",     "erf",
        "exp",  "exp2", "expm1", "floor", "log",        "log10",   "log1p",
        "log2", "neg",  "relu",  "round", "reciprocal", "sigmoid", "sign",
        "silu", "sin",  "sqrt",  "tan",   "tanh",       "trunc"}) {
    table[name] = {[name](const NodeCall& call) -> Reals {
      return {call.input("self").map(name)};
    }};
  }
  for (const char* name : {"atan2", "maximum", "minimum"}) {
    table[name] = {[name](const NodeCall& call) -> Reals {
      return {call.operand("self").map(name, call.operand("other"))};
    }};
  }
  for (const char* name : {"eq", "ge", "gt", "le", "lt", "ne"})
    table[name] = comparison(name);
  table["sgn"] = table["sign"];
  table["sinh"] = from_library<std::sinh>();
  table["cosh"] = from_library<std::cosh>();
  table["asinh"] = from_library<std::asinh>();
  table["acosh"] = from_library<std::acosh>();
  table["atanh"] = from_library<std::atanh>();
}

void add_conversion_rules(RuleTable& table) {
  table["_to_copy"] = {[](const NodeCall& call) -> Reals {
                         call.ignore({"dtype"});
                         return {convert_to(call, call.tensor("self"))};
                       },
                       Rule::Kind::kAnyType};
  table["copy"] = {copy_into, Rule::Kind::kAnyType};
  table["clone"] = table["lift_fresh_copy"] = {
      [](const NodeCall& call) -> Reals { return {call.input("self")}; },
      Rule::Kind::kMovement};
}

}  // namespace

void add_pointwise_rules(RuleTable& table) {
  add_function_rules(table);
  add_conversion_rules(table);
  table["add"] = scaled_sum("add", "self", "other");
  table["sub"] = scaled_sum("sub", "self", "other");
  table["rsub"] = scaled_sum("sub", "other", "self");
  table["mul"] = {[](const NodeCall& call) -> Reals {
    return {call.operand("self") * call.factor("other")};
  }};
  table["div"] = {divide};
  table["floor_divide"] = {[](const NodeCall& call) -> Reals {
    return {whole_quotient(call, "floor")};
  }};
  table["remainder"] = remainder_after("floor");
  table["fmod"] = remainder_after("trunc");
  table["pow"] = {raise};
  table["rsqrt"] = {[](const NodeCall& call) -> Reals {
    const Real x = call.input("self");
    const bool stores_root =
        call.conditions().is_on_cpu() && is_narrow_float(call.math.storage());
    return {stores_root ? 1 / x.map("sqrt").stored() : x.map("rsqrt")};
  }};
  table["addcmul"] = {[](const NodeCall& call) -> Reals {
    return {call.operand("self") + call.factor("value") *
                                       call.operand("tensor1") *
                                       call.operand("tensor2")};
  }};
  table["addcdiv"] = {[](const NodeCall& call) -> Reals {
    return {call.operand("self") + call.factor("value") *
                                       call.operand("tensor1") /
                                       call.operand("tensor2")};
  }};
  table["lerp"] = {[](const NodeCall& call) -> Reals {
    const Real start = call.operand("self");
    return {start + call.factor("weight") * (call.operand("end") - start)};
  }};
  table["clamp"] = table["clamp_min"] = table["clamp_max"] =
      table["hardtanh"] = {clamp_between};
  table["where"] = {[](const NodeCall& call) -> Reals {
    return {where(call.input("condition"), call.operand("self"),
                  call.operand("other"))};
  }};
  table["masked_fill"] = {[](const NodeCall& call) -> Reals {
    return {
        where(call.input("mask"), call.operand("value"), call.input("self"))};
  }};
  table["nan_to_num"] = {replace_non_finite};
}

}  // namespace optape
