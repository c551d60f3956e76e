#include "jobs/export/bounds.h"

#include <cmath>
#include <numeric>

#include "kernels/parallel.h"

namespace optape {
namespace {

struct Range {
  double lowest;
  double highest;
  bool may_be_nan;
};

Range range_of(double value, double budget, DType dtype) {
  constexpr double kInfinity = Budget::kInFull;
  if (budget == Budget::kUndecided || budget == Budget::kUnspecified ||
      (!std::isfinite(budget) && std::isfinite(value)))
    return {-kInfinity, kInfinity, true};
  const bool may_be_nan = budget == Budget::kZeroOrNan || std::isnan(value);
  if (!std::isfinite(budget) || budget < 0) budget = 0;
  if (is_integral(dtype))
    return {std::ceil(value - budget), std::floor(value + budget), false};
  Range range{0, 0, may_be_nan};
  // A value halfway between two may go to either, and fp8 may saturate.
  const auto stored = [&](double x, double direction) {
    const double rounded = dtype == DType::kF64
                               ? x
                               : round_to(dtype, std::nextafter(x, direction));
    if (std::isfinite(rounded) || std::isnan(x) || size_of(dtype) > 1)
      return std::isinf(x) ? x : rounded;
    range.may_be_nan |= !info(dtype).has_infinity;
    return std::signbit(x) == std::signbit(direction)
               ? direction
               : std::copysign(info(dtype).max, x);
  };
  range.lowest = stored(value - budget, -kInfinity);
  range.highest = stored(value + budget, kInfinity);
  return range;
}

}  // namespace

Bounds bounds_of(const Estimate& expected) {
  const Tensor value = expected.value.as_real();
  const DType dtype = real_part(expected.dtype);
  const Tensor never = Tensor::full(DType::kBool, value.shape(), 0);
  if (is_integral(dtype) && expected.budget.is_exact())
    return {value.to(DType::kI64), value.to(DType::kI64), never};
  Bounds bounds{Tensor::empty(DType::kF64, value.shape()),
                Tensor::empty(DType::kF64, value.shape()), never};
  parallel_for(value.numel(), 1 << 12, [&](int64_t begin, int64_t end) {
    Shape positions(end - begin);
    std::iota(positions.begin(), positions.end(), begin);
    std::vector<double> budgets(
        positions.size(), expected.budget.is_exact() ? 0 : Budget::kInFull);
    if (!expected.budget.is_exact())
      expected.budget.compute(positions, budgets);
    for (int64_t i = begin; i < end; ++i) {
      const double budget = budgets[i - begin];
      const Range range = range_of(value.at(i), budget, dtype);
      bounds.lowest.data<double>()[i] = range.lowest;
      bounds.highest.data<double>()[i] = range.highest;
      bounds.may_be_nan.data<uint8_t>()[i] = range.may_be_nan ? 1 : 0;
    }
  });
  return bounds;
}

}  // namespace optape
