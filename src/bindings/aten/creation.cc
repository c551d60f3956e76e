#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"

namespace optape {
namespace {

DType requested_type(const Lowering& call, DType otherwise) {
  if (call.has("out")) otherwise = call.layout("out").dtype;
  return call.dtype("dtype").value_or(otherwise);
}

// The argument that gives a filled tensor its value, or else the constant.
struct Fill {
  std::string_view argument;
  double constant = 0;

  Tensor value(const Lowering& call) const {
    return argument.empty() ? Tensor::scalar(constant) : call.tensor(argument);
  }
};

Estimate filled(const Tensor& value, const Shape& shape, DType dtype) {
  if (is_complex(dtype) || is_complex(value.dtype())) {
    throw Unsupported("complex numbers");
  }
  // Scalars reach the narrow floats by way of f32.
  return Estimate::exact(converted(value, dtype).expand(shape));
}

Binding from_size(Fill fill) {
  return [fill](const Lowering& call) -> Estimates {
    const Tensor value = fill.value(call);
    const bool follows_value =
        fill.argument == "fill_value" && !is_float(value.dtype());
    const DType dtype = call.has("self") ? call.layout("self").dtype
                        : follows_value  ? value.dtype()
                                         : default_float(call);
    return {filled(value, call.integers("size"), requested_type(call, dtype))};
  };
}

Binding like_self(Fill fill) {
  return [fill](const Lowering& call) -> Estimates {
    const TensorValue& self = call.layout("self");
    return {
        filled(fill.value(call), self.shape, requested_type(call, self.dtype))};
  };
}

Estimates lower_arange(const Lowering& call) {
  const DType bounds = common_type(call, {"start", "end", "step"});
  const DType dtype =
      requested_type(call, is_float(bounds) ? bounds : DType::kI64);
  if (is_integral(dtype) && is_float(bounds)) {
    throw Unsupported("a range of integers with fractional bounds");
  }
  const double step = call.real("step", 1);
  const double steps =
      std::ceil((call.real("end") - call.real("start", 0)) / step);
  if (!(steps >= 0 && steps < 0x1p40)) {
    throw InvalidCall("arange: there are {} steps", steps);
  }
  const auto count = static_cast<int64_t>(steps);
  if (is_integral(dtype)) {
    return {Estimate::exact(
        counting(count, call.integer("start", 0), call.integer("step", 1))
            .to(dtype))};
  }
  const auto number = [&](double value) {
    return may_round(Estimate::exact(Tensor::scalar(value)),
                     arithmetic_type_for(dtype));
  };
  const Evaluator& evaluator = call.evaluator();
  const Estimate offsets =
      elementwise(evaluator, "mul",
                  {Estimate::exact(counting(count)), number(step)}, dtype);
  Estimate result = elementwise(
      evaluator, "add", {number(call.real("start", 0)), offsets}, dtype);
  // The vector kernel stores the first element of each run of up to 64, and
  // adds to that.
  result.budget.compute = [exact = result, dtype, step](
                              Positions positions, std::span<double> budgets) {
    exact.budget.compute(positions, budgets);
    for (size_t i = 0; i < positions.size(); ++i) {
      const double run =
          static_cast<double>(std::min<int64_t>(positions[i], 64));
      const double reach =
          std::abs(exact.value.at(positions[i])) + run * std::abs(step);
      if (budgets[i] >= 0) budgets[i] += 2 * unit_roundoff(dtype) * reach;
    }
  };
  return {result};
}

}  // namespace

void add_aten_creation(BindingTable& table) {
  table["zeros"] = table["new_zeros"] = from_size({"", 0});
  table["ones"] = table["new_ones"] = from_size({"", 1});
  table["full"] = table["new_full"] = from_size({"fill_value"});
  table["scalar_tensor"] = from_size({"s"});
  table["zeros_like"] = table["zero"] = like_self({"", 0});
  table["ones_like"] = like_self({"", 1});
  table["full_like"] = like_self({"fill_value"});
  table["fill"] = like_self({"value"});
  table["arange"] = lower_arange;
}

}  // namespace optape
