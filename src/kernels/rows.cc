#include "kernels/rows.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

using V = Vec<double>;
constexpr size_t kWidth = kLanes<double>;

// The vector at `at`, filled up with `padding` past the end of the row.
HWY_INLINE V load_padded(std::span<const double> row, size_t at,
                         double padding) {
  if (at + kWidth <= row.size()) return load(&row[at]);
  double lanes[kWidth];
  std::fill(std::copy(row.begin() + static_cast<int64_t>(at), row.end(), lanes),
            lanes + kWidth, padding);
  return load(lanes);
}

template <typename Function>
HWY_INLINE void map(std::span<const double> row, double padding, double* result,
                    const Function& function) {
  size_t i = 0;
  for (; i + kWidth <= row.size(); i += kWidth)
    store<double>(function(load(&row[i])), result + i);
  if (i == row.size()) return;
  double lanes[kWidth];
  store<double>(function(load_padded(row, i, padding)), lanes);
  std::copy_n(lanes, row.size() - i, result + i);
}

template <typename Step>
HWY_INLINE V fold(std::span<const double> row, double padding, double start,
                  const Step& step) {
  V total = splat(start);
  for (size_t i = 0; i < row.size(); i += kWidth)
    total = step(total, load_padded(row, i, padding));
  return total;
}

HWY_INLINE V sigmoid(V x) {
  return hn::Div(splat(1.0),
                 hn::Add(splat(1.0), exponential<double>(hn::Neg(x))));
}

// x * gate. An activation's gate closes faster than x grows, so -inf gives 0.
HWY_INLINE V gated(V x, V gate) {
  const V lowest = splat(std::numeric_limits<double>::lowest());
  return hn::Mul(hn::IfThenElse(hn::Lt(x, lowest), lowest, x), gate);
}

// erfc(z) = t * exp(-z^2) * g(t) with t = 2 / (2 + z), where g is smooth. These
// are its Chebyshev coefficients, from the C library's erfc.
struct ErfcSeries {
  static constexpr int kTerms = 26;
  static constexpr double kLargest = 28;  // From here on it underflows.
  static constexpr double kMiddle = (1 + 2 / (2 + kLargest)) / 2;
  static constexpr double kRadius = 1 - kMiddle;

  ErfcSeries() {
    long double sums[kTerms] = {};
    for (int node = 0; node < kTerms; ++node) {
      const long double angle =
          std::numbers::pi_v<long double> * (node + 0.5L) / kTerms;
      const long double t = kMiddle + kRadius * std::cos(angle);
      const long double z = 2 / t - 2;
      const long double g = std::erfc(z) * std::exp(z * z) / t;
      for (int i = 0; i < kTerms; ++i) sums[i] += g * std::cos(i * angle);
    }
    for (int i = 0; i < kTerms; ++i)
      coefficients[i] =
          static_cast<double>(sums[i] * (i == 0 ? 1 : 2) / kTerms);
  }

  HWY_INLINE V operator()(V x) const {
    const V z = hn::IfThenElse(hn::Gt(hn::Abs(x), splat(kLargest)),
                               splat(kLargest), hn::Abs(x));
    const V t = hn::Div(splat(2.0), hn::Add(splat(2.0), z));
    const V y = hn::Mul(hn::Sub(t, splat(kMiddle)), splat(1 / kRadius));
    V last = splat(0.0);
    V before = last;
    for (int i = kTerms - 1; i > 0; --i) {
      const V next = hn::MulAdd(hn::Add(y, y), last,
                                hn::Sub(splat(coefficients[i]), before));
      before = last;
      last = next;
    }
    const V g = hn::MulAdd(y, last, hn::Sub(splat(coefficients[0]), before));
    const V tail =
        hn::Mul(hn::Mul(t, g), exponential<double>(hn::Neg(hn::Mul(z, z))));
    return hn::IfThenElse(hn::Lt(x, splat(0.0)), hn::Sub(splat(2.0), tail),
                          tail);
  }

  double coefficients[kTerms];
};

}  // namespace

double sum_on_target(std::span<const double> row) {
  return sum_of<double>(
      fold(row, 0, 0, [](V sum, V x) HWY_ATTR { return hn::Add(sum, x); }));
}

double squares_on_target(std::span<const double> row, double center) {
  return sum_of<double>(fold(row, center, 0, [center](V sum, V x) HWY_ATTR {
    const V deviation = hn::Sub(x, splat(center));
    return hn::MulAdd(deviation, deviation, sum);
  }));
}

double largest_on_target(std::span<const double> row, bool of_finite_sizes) {
  const V largest =
      fold(row, kHidden<double>, of_finite_sizes ? 0 : kHidden<double>,
           [=](V so_far, V x) HWY_ATTR {
             if (of_finite_sizes)
               x = hn::IfThenElseZero(hn::IsFinite(x), hn::Abs(x));
             return hn::IfThenElse(hn::Gt(x, so_far), x, so_far);
           });
  return hn::GetLane(hn::MaxOfLanes(Tag<double>(), largest));
}

void normalize_on_target(std::span<const double> row, double center,
                         double scale, const double* weights,
                         const double* biases, double* HWY_RESTRICT result) {
  for (size_t i = 0; i < row.size(); ++i)
    result[i] = (row[i] - center) * scale * weights[i] + biases[i];
}

double exponentiate_on_target(std::span<double> values, double shift) {
  map(values, 0, values.data(), [shift](V x) HWY_ATTR {
    return exponential<double>(hn::Sub(x, splat(shift)));
  });
  return sum_on_target(values);
}

void activate_on_target(Activation activation, std::span<const double> row,
                        double* result) {
  switch (activation) {
    case Activation::kExp:
      return map(row, 0, result,
                 [](V x) HWY_ATTR { return exponential<double>(x); });
    case Activation::kTanh:
      return map(row, 0, result,
                 [](V x) HWY_ATTR { return hyperbolic_tangent<double>(x); });
    case Activation::kSigmoid:
      return map(row, 0, result, [](V x) HWY_ATTR { return sigmoid(x); });
    case Activation::kSilu:
      return map(row, 0, result,
                 [](V x) HWY_ATTR { return gated(x, sigmoid(x)); });
    case Activation::kGeluTanh:
      return map(row, 0, result, [](V x) HWY_ATTR {
        const V cubic =
            hn::MulAdd(hn::Mul(hn::Mul(splat(0.044715), x), x), x, x);
        return gated(
            x, sigmoid(hn::Mul(splat(2 * std::sqrt(2 * std::numbers::inv_pi)),
                               cubic)));
      });
    case Activation::kGelu:
      static const ErfcSeries erfc;
      return map(row, 0, result, [](V x) HWY_ATTR {
        return gated(hn::Mul(x, splat(0.5)),
                     erfc(hn::Mul(x, splat(-std::numbers::sqrt2 / 2))));
      });
  }
}

void scale_groups_on_target(std::span<double> row, size_t group,
                            const double* zeros, const double* scales,
                            const double* offsets) {
  for (size_t i = 0; i < row.size(); ++zeros, ++scales, ++offsets) {
    const size_t end = std::min(row.size(), i + group);
    const V zero = splat(*zeros);
    const V scale = splat(*scales);
    const V offset = splat(*offsets);
    for (; i + kWidth <= end; i += kWidth)
      store<double>(hn::MulAdd(hn::Sub(load(&row[i]), zero), scale, offset),
                    &row[i]);
    for (; i < end; ++i) row[i] = (row[i] - *zeros) * *scales + *offsets;
  }
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(sum_on_target);
HWY_EXPORT(squares_on_target);
HWY_EXPORT(largest_on_target);
HWY_EXPORT(normalize_on_target);
HWY_EXPORT(exponentiate_on_target);
HWY_EXPORT(activate_on_target);
HWY_EXPORT(scale_groups_on_target);

double sum_of_row(std::span<const double> row) {
  return HWY_DYNAMIC_DISPATCH(sum_on_target)(row);
}

double sum_of_squares(std::span<const double> row, double center) {
  return HWY_DYNAMIC_DISPATCH(squares_on_target)(row, center);
}

double largest_of(std::span<const double> row) {
  return HWY_DYNAMIC_DISPATCH(largest_on_target)(row, false);
}

double largest_magnitude(std::span<const double> row) {
  return HWY_DYNAMIC_DISPATCH(largest_on_target)(row, true);
}

void normalize_row(std::span<const double> row, double center, double scale,
                   const double* weights, const double* biases,
                   double* result) {
  HWY_DYNAMIC_DISPATCH(normalize_on_target)
  (row, center, scale, weights, biases, result);
}

void scale_groups(std::span<double> row, size_t group, const double* zeros,
                  const double* scales, const double* offsets) {
  HWY_DYNAMIC_DISPATCH(scale_groups_on_target)
  (row, group, zeros, scales, offsets);
}

double exponentiate(std::span<double> values, double shift) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_on_target)(values, shift);
}

void activate(Activation activation, std::span<const double> row,
              double* result) {
  HWY_DYNAMIC_DISPATCH(activate_on_target)(activation, row, result);
}

}  // namespace optape
#endif
