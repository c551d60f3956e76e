#include "ops/activation_codes.h"

#include <numeric>

#include "kernels/parallel.h"

namespace optape {
namespace {

using Scale = ActivationRule::Scale;

// The few f32 operations that lead to a code move it by at most this share.
constexpr double kCodeSlack = 0x1p-21;

// The lowest and the highest of some numbers and 0.
using Bounds = std::pair<double, double>;

Bounds bounds_of(std::span<const double> numbers) {
  Bounds bounds;
  for (const double x : numbers)
    bounds = {std::min(bounds.first, x), std::max(bounds.second, x)};
  return bounds;
}

double scale_for(const ActivationRule& rule, Bounds bounds) {
  const double largest = std::max(-bounds.first, bounds.second);
  const double top = rule.codes.highest;
  switch (rule.scale) {
    case Scale::kSymmetric:
      return largest / top;
    case Scale::kHalfStepMore:
      return largest / (top + 0.5);
    case Scale::kAsymmetric:
      return (bounds.second - bounds.first) / (top - rule.codes.lowest);
    case Scale::kPowerAbove:
      return std::exp2(std::ceil(std::log2(largest / top)));
    case Scale::kPowerBelow:
      return std::exp2(std::logb(largest) - std::logb(top));
  }
  return 0;
}

void quantise_group(const ActivationRule& rule, Bounds bounds,
                    std::span<const double> x, double* values, double* doubts) {
  const double scale =
      round_to(rule.divides_in,
               std::max(scale_for(rule, bounds), rule.least_scale.value_or(0)));
  const double stored = round_to(rule.stored_in, scale);
  const double zero = rule.scale == Scale::kAsymmetric && scale > 0
                          ? rule.codes.lowest - bounds.first / scale
                          : 0;
  const double zero_slack = kCodeSlack * 256;
  const double zero_point = std::nearbyint(zero);
  // Another zero point changes only which values are clamped.
  const bool has_tied_zero = std::abs(zero - zero_point) > 0.5 - zero_slack;
  const double scale_doubt =
      std::abs(round_to(rule.stored_in, scale * (1 + kCodeSlack)) -
               round_to(rule.stored_in, scale * (1 - kCodeSlack)));
  const bool may_meet_floor = !rule.least_scale && scale < kHighestScaleFloor;
  for (size_t i = 0; i < x.size(); ++i) {
    const double exact = (scale > 0 ? x[i] / scale : 0) + zero_point;
    const double code = rule.codes.nearest(exact);
    values[i] = (code - zero_point) * stored;
    if (doubts == nullptr) continue;
    const double slack =
        kCodeSlack * (std::abs(exact) + 2 * std::abs(zero_point));
    double steps =
        rule.codes.nearest(exact + slack) - rule.codes.nearest(exact - slack);
    if (has_tied_zero &&
        (code <= rule.codes.lowest + 1 || code >= rule.codes.highest - 1))
      steps = 1;
    doubts[i] = steps * stored;
    if (rule.stored_in != DType::kF32)
      doubts[i] += std::abs(code) * scale_doubt;
    if (may_meet_floor)
      doubts[i] += std::abs(values[i] - x[i]) +
                   (is_float(rule.codes.dtype) ? std::abs(x[i]) / 16 : 0) +
                   std::min(std::abs(x[i]), kHighestScaleFloor / 2);
  }
}

void quantise_row(const ActivationRule& rule, Bounds of_tensor,
                  std::span<const double> row, double* values, double* doubts) {
  for (size_t first = 0; first < row.size(); first += rule.group) {
    const auto group =
        row.subspan(first, std::min<size_t>(rule.group, row.size() - first));
    quantise_group(
        rule,
        rule.group == ActivationRule::kTensor ? of_tensor : bounds_of(group),
        group, values + first, doubts != nullptr ? doubts + first : nullptr);
  }
}

std::span<const double> row_of(const Tensor& matrix, int64_t row) {
  return {matrix.data<double>() + row * matrix.dim(1),
          static_cast<size_t>(matrix.dim(1))};
}

// Sums the squared errors of some elements of a product, each over its own
// size.
class Misfit {
 public:
  Misfit(const Tensor& a, const QuantisedMatrix& b, Bounds of_tensor,
         const std::function<double(int64_t, int64_t)>& product_at)
      : a_(a), of_tensor_(of_tensor) {
    constexpr int64_t kSamples = 64;
    const int64_t rows =
        std::min(a.dim(0), std::max<int64_t>(4, kSamples / b.rows()));
    const int64_t columns = std::min(b.rows(), kSamples / rows);
    for (int64_t j = 0; j < columns; ++j)
      weights_.push_back(b.values(j * b.rows() / columns, 1).to(DType::kF64));
    for (int64_t i = 0; i < rows; ++i) {
      rows_.push_back((2 * i + 1) * a.dim(0) / (2 * rows));
      const auto x = row_of(a, rows_.back());
      for (int64_t j = 0; j < columns; ++j) {
        actual_.push_back(product_at(rows_.back(), j * b.rows() / columns));
        squares_.push_back(std::transform_reduce(
            x.begin(), x.end(), weights_[j].data<double>(), 0.0, std::plus(),
            [](double one, double other) {
              return one * one * other * other;
            }));
      }
    }
  }

  // Null stands for no quantising.
  double of(const ActivationRule* rule) const {
    std::vector<double> x(a_.dim(1));
    double total = 0;
    size_t next = 0;
    for (const int64_t row : rows_) {
      std::ranges::copy(row_of(a_, row), x.begin());
      if (rule != nullptr)
        quantise_row(*rule, of_tensor_, row_of(a_, row), x.data(), nullptr);
      for (const Tensor& weight : weights_) {
        const double error = std::transform_reduce(
            x.begin(), x.end(), weight.data<double>(), -actual_[next]);
        const double share = error * error / squares_[next++];
        total += share < 1 ? share : 1;
      }
    }
    return total;
  }

 private:
  Tensor a_;
  Bounds of_tensor_;
  Shape rows_;
  std::vector<Tensor> weights_;
  std::vector<double> actual_;
  std::vector<double> squares_;
};

}  // namespace

ActivationRules declared_activation_rules(Numerics numerics, DType activations,
                                          DType weights) {
  ActivationRules rules;
  const auto add = [&](CodeRange codes, Scale scale) {
    for (const int64_t group :
         {ActivationRule::kRow, ActivationRule::kTensor, int64_t{32},
          int64_t{64}, int64_t{128}, int64_t{256}}) {
      rules.push_back({codes, scale, group});
      if (scale >= Scale::kPowerAbove) continue;
      if (is_narrow_float(activations))
        rules.push_back({codes, scale, group, activations});
      // This is ggml's Q8_0.
      if (group == 32)
        rules.push_back({codes, scale, group, DType::kF32, DType::kF16});
    }
  };
  if (numerics.has(Setting::kActivationsInt8)) {
    add(CodeRange::of(DType::kI8), Scale::kSymmetric);
    add(CodeRange::of(DType::kI8), Scale::kHalfStepMore);
    add({DType::kI8, -127, 127}, Scale::kHalfStepMore);
    add(CodeRange::of(DType::kU8), Scale::kAsymmetric);
    add({DType::kU8, 0, 127}, Scale::kAsymmetric);
  }
  if (numerics.has(Setting::kActivationsFp8)) {
    const CodeRange codes = CodeRange::of(
        weights == DType::kF8E4M3FNUZ ? weights : DType::kF8E4M3FN);
    for (const Scale scale :
         {Scale::kSymmetric, Scale::kPowerAbove, Scale::kPowerBelow})
      add(codes, scale);
  }
  return rules;
}

std::optional<QuantisedActivations> quantise_activations(
    const Tensor& a, const QuantisedMatrix& b, const ActivationRules& rules,
    bool may_skip, const std::function<double(int64_t, int64_t)>& product_at) {
  if (rules.empty() || a.numel() == 0 || b.rows() == 0) return std::nullopt;
  const Tensor x = a.to(DType::kF64);
  const Bounds of_tensor =
      bounds_of({x.data<double>(), static_cast<size_t>(x.numel())});
  size_t best = 0;
  if (product_at) {
    const Misfit misfit(x, b, of_tensor, product_at);
    std::vector<double> misfits(rules.size());
    parallel_for(std::ssize(rules), 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) misfits[i] = misfit.of(&rules[i]);
    });
    best = std::ranges::min_element(misfits) - misfits.begin();
    if (may_skip && misfit.of(nullptr) < misfits[best]) return std::nullopt;
  }
  QuantisedActivations result{Tensor::empty(DType::kF64, x.shape()),
                              Tensor::empty(DType::kF64, x.shape())};
  const int64_t width = x.dim(1);
  parallel_for(x.dim(0), grain_for(16 * width), [&](int64_t row, int64_t end) {
    for (; row < end; ++row)
      quantise_row(rules[best], of_tensor, row_of(x, row),
                   result.values.data<double>() + row * width,
                   result.doubts.data<double>() + row * width);
  });
  return result;
}

}  // namespace optape
