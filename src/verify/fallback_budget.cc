#include "verify/fallback_budget.h"

#include <algorithm>
#include <cmath>

namespace optape {
namespace {

using Magnitudes = std::vector<double>;

// |a - b| along one row, or |a| where `b` is undefined; 0 where not finite.
Magnitudes distances(const Tensor& a, const Tensor& b, int64_t start,
                     int64_t length) {
  Magnitudes row(length);
  Magnitudes other(length);
  a.read(start, length, DType::kF64, row.data());
  if (b.defined()) b.read(start, length, DType::kF64, other.data());
  for (int64_t i = 0; i < length; ++i) {
    const double distance = std::abs(row[i] - other[i]);
    row[i] = std::isfinite(distance) ? distance : 0;
  }
  return row;
}

// One element's distance may be small by chance, so it borrows from its row.
// The row's largest would let one outlier, such as the target in the gradient
// of a cross entropy, excuse all the others: they borrow from the ninth decile.
Magnitudes smoothed(Magnitudes row) {
  constexpr double kLuck = 8;
  Magnitudes sorted = row;
  const auto decile = sorted.begin() + std::ssize(sorted) * 9 / 10;
  std::ranges::nth_element(sorted, decile);
  const double largest = *std::max_element(decile, sorted.end());
  for (double& value : row) {
    value = std::min(largest, kLuck * std::max(value, *decile));
  }
  return row;
}

}  // namespace

RoundingUnits::RoundingUnits(const Call& call, Numerics numerics) {
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    include(tensor.dtype);
    largest_input = std::max(largest_input, element_count(tensor.shape));
    for (const int64_t size : tensor.shape) {
      longest_axis = std::max(longest_axis, size);
    }
  });
  if (numerics.has(Setting::kTf32)) storage = std::max(storage, 0x1p-10);
  if (numerics.has(Setting::kBf16Products)) storage = std::max(storage, 0x1p-8);
}

void RoundingUnits::include(DType dtype) {
  dtype = real_part(dtype);
  if (!is_float(dtype) || dtype == DType::kF64) return;
  arithmetic = 0x1p-24;
  tiny = std::max(tiny, 0x1p-126);
  if (dtype == DType::kF32) return;
  storage = std::max(storage, unit_roundoff(dtype));
  tiny = std::max(tiny, spacing(dtype, 0));
}

Budget fallback_budget(const Evidence& evidence, const RoundingUnits& units) {
  const Tensor& exact = evidence.exact;
  const int64_t total = exact.numel();
  if (total == 0) return {};
  constexpr int64_t kShortestRow = 16;
  const int64_t length = exact.dim(-1) >= kShortestRow ? exact.dim(-1) : total;
  // A schema does not say how long its sums are; this is their likely bound.
  // Kernels block long sums, which keeps their drift below 16 sqrt(n).
  const auto n = static_cast<double>(
      std::max(units.longest_axis, units.largest_input / total));
  const double summed = units.arithmetic * std::min(n, 16 * std::sqrt(n));
  // Each stored addition rounds the running sum, which averages half the last.
  const double stored =
      units.storage *
      std::sqrt(static_cast<double>(evidence.stored_additions)) / 2;
  const double relative =
      16 * units.arithmetic + summed + units.storage + stored;
  // A nudge rounds each term once; a sum of n rounds sqrt(n) times as much.
  const double weight =
      1 + (evidence.instability * units.arithmetic * std::sqrt(n) + stored) /
              units.nudge();

  const Tensor budgets = Tensor::empty(DType::kF64, {total});
  for (int64_t start = 0; start < total; start += length) {
    Magnitudes deviations(length);
    const auto include = [&](const Tensor& run, double factor) {
      if (!run.defined()) return;
      const Magnitudes row = distances(exact, run, start, length);
      for (int64_t i = 0; i < length; ++i) {
        deviations[i] = std::max(deviations[i], factor * row[i]);
      }
    };
    for (const Tensor& probe : evidence.probes) include(probe, weight);
    include(evidence.plain, 1);
    double* budget = budgets.data<double>() + start;
    if (is_integral(exact.dtype())) {
      // A choice that rounding can change.
      const bool is_unstable = *std::ranges::max_element(deviations) > 0;
      std::fill_n(budget, length, is_unstable ? Budget::kUndecided : 0);
      continue;
    }
    deviations = smoothed(std::move(deviations));
    const Magnitudes sizes = smoothed(distances(exact, {}, start, length));
    for (int64_t i = 0; i < length; ++i) {
      budget[i] = 2 * deviations[i] + relative * sizes[i] + units.tiny;
    }
  }
  return Budget::by_element(0, [budgets](int64_t position, double) {
    return budgets.data<double>()[position];
  });
}

}  // namespace optape
