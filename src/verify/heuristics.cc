#include "verify/heuristics.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

namespace optape {
namespace {

struct Sample {
  int64_t position;
  double rounded;
  double ulp;
  double signed_ulps;  // Negative toward zero.
};

std::optional<double> significant_bias(const std::vector<Sample>& samples) {
  constexpr size_t kFewestDistinct = 128;
  constexpr double kWarningLevel = -0.3;
  double sum = 0;
  for (const Sample& sample : samples) sum += sample.signed_ulps;
  const double mean = sum / static_cast<double>(samples.size());
  if (!(mean < kWarningLevel)) return std::nullopt;
  // Equal values round alike, so only distinct ones are evidence.
  std::set<double> distinct;
  for (const Sample& sample : samples) distinct.insert(sample.rounded);
  return distinct.size() >= kFewestDistinct ? std::optional(mean)
                                            : std::nullopt;
}

}  // namespace

bool is_too_wide(const Estimate& expected) {
  if (expected.budget.is_exact() || !is_float(expected.dtype)) return false;
  // The largest element of each stretch is the likeliest to be tight. Below the
  // smallest normal number the output type itself is too coarse to tell.
  constexpr int64_t kStretch = 256;
  constexpr int64_t kMostStretches = 64;
  const double smallest = std::ldexp(1.0, info(expected.dtype).min_exponent);
  const int64_t total = expected.value.numel();
  const int64_t step = std::max(kStretch, total / kMostStretches);
  const auto is_tight = [&](int64_t position, double size) {
    double budget = expected.budget.at(position, size / 10);
    if (budget == Budget::kUndecided) {
      const Alternatives all = expected.budget.alternatives_at(position);
      if (!all.empty()) budget = all[0].budget;
    }
    return budget >= 0 && budget < size / 10;
  };
  bool has_wide_element = false;
  std::vector<double> sizes;
  for (int64_t start = 0; start < total; start += step) {
    sizes.resize(std::min(step, total - start));
    expected.value.read(start, std::ssize(sizes), DType::kF64, sizes.data());
    for (double& size : sizes) size = std::isfinite(size) ? std::abs(size) : 0;
    const auto largest = std::ranges::max_element(sizes);
    if (*largest < smallest) continue;
    if (is_tight(start + (largest - sizes.begin()), *largest)) return false;
    has_wide_element = true;
  }
  // The largest may be the very ones that overflow.
  for (int64_t at = 0; has_wide_element && at < total;
       at += (total / kMostStretches) | 1) {
    const double size = std::abs(expected.value.at(at));
    if (std::isfinite(size) && size >= smallest && is_tight(at, size))
      return false;
  }
  if (!has_wide_element || !expected.shared_error) return has_wide_element;
  const Tensor scaled = expected.value.to(DType::kF64).clone();
  for (double& x : std::span(scaled.data<double>(), total)) x *= 1.1;
  return expected.shared_error(scaled).empty();
}

std::optional<double> truncation_bias(const Estimate& expected,
                                      const Tensor& actual) {
  const DType dtype = actual.dtype();
  if (!expected.bias_drift || !is_narrow_float(dtype)) return std::nullopt;
  constexpr int64_t kMostSamples = 4096;
  const int64_t total = actual.numel();
  std::vector<Sample> samples;
  // An odd step does not keep to one column.
  for (int64_t at = 0; at < total; at += (total / kMostSamples) | 1) {
    const double value = expected.value.at(at);
    const double rounded = round_to(dtype, value);
    const double ulp = spacing(dtype, value);
    const double error = std::copysign(1.0, value) * (actual.at(at) - rounded);
    if (std::isfinite(error) && std::abs(value) >= ulp &&
        *expected.bias_drift * std::abs(value) <= ulp / 4) {
      samples.push_back({at, rounded, ulp, std::clamp(error / ulp, -1.0, 1.0)});
    }
  }
  // Budgets are costly, so they only confirm a bias that shows without them.
  if (!significant_bias(samples)) return std::nullopt;
  Shape positions;
  for (const Sample& sample : samples) positions.push_back(sample.position);
  const std::vector<double> budgets =
      broadcast_budgets(expected, expected.shape(), positions);
  std::vector<Sample> tight;
  for (size_t i = 0; i < samples.size(); ++i) {
    if (budgets[i] >= 0 && budgets[i] <= 16 * samples[i].ulp) {
      tight.push_back(samples[i]);
    }
  }
  return significant_bias(tight);
}

}  // namespace optape
