// Functions of vectors of float or double, to within an ulp or two.

#include <array>
#include <limits>
#include <numbers>

#include "core/vectors-inl.h"

#if defined(OPTAPE_KERNELS_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPTAPE_KERNELS_MATH_INL_H
#undef OPTAPE_KERNELS_MATH_INL_H
#else
#define OPTAPE_KERNELS_MATH_INL_H
#endif

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {

template <typename T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

// Adding this leaves a whole number in the last bits.
template <typename T>
constexpr T kRounder = sizeof(T) == 8 ? 0x1.8p52 : 0x1.8p23;

// `n` is whole, and the exponent of a normal number.
template <typename T>
HWY_INLINE Vec<T> power_of_two(Vec<T> n) {
  using Limits = std::numeric_limits<T>;
  const Vec<T> biased =
      hn::Add(n, splat<T>(kRounder<T> + (Limits::max_exponent - 1)));
  return hn::BitCast(Tag<T>(), hn::ShiftLeft<Limits::digits - 1>(hn::BitCast(
                                   hn::RebindToUnsigned<Tag<T>>(), biased)));
}

// Sets `n`, and returns f such that e^x = 2^n * (1 + f).
template <typename T>
HWY_INLINE Vec<T> reduce_exponent(Vec<T> x, Vec<T>& n) {
  // The first part of ln 2 is so short that its product with n is exact.
  constexpr T kHigh = sizeof(T) == 8 ? 0x1.62e42feep-1 : 0x1.62e4p-1;
  constexpr T kLow = sizeof(T) == 8 ? 0x1.a39ef35793c76p-33 : 0x1.7f7d1cp-20;
  constexpr int kDegree = sizeof(T) == 8 ? 13 : 7;
  constexpr auto kTaylor = [] {
    std::array<double, kDegree + 1> terms{1};
    for (int i = 1; i <= kDegree; ++i) terms[i] = terms[i - 1] / i;
    return terms;
  }();
  n = hn::Sub(
      hn::MulAdd(x, splat(std::numbers::log2e_v<T>), splat(kRounder<T>)),
      splat(kRounder<T>));
  const Vec<T> r =
      hn::NegMulAdd(n, splat(kLow), hn::NegMulAdd(n, splat(kHigh), x));
  Vec<T> sum = splat<T>(kTaylor[kDegree]);
#pragma GCC unroll 12
  for (int i = kDegree - 1; i >= 2; --i)
    sum = hn::MulAdd(sum, r, splat<T>(kTaylor[i]));
  return hn::MulAdd(sum, hn::Mul(r, r), r);
}

// For float, x is at most 0 and a subnormal result becomes 0.
template <typename T>
HWY_INLINE Vec<T> exponential(Vec<T> x) {
  // Masked scores are common, and arithmetic that underflows is slow.
  const auto vanishes = hn::Lt(x, splat<T>(sizeof(T) == 8 ? -746 : -87));
  x = hn::IfThenZeroElse(vanishes, x);
  Vec<T> n;
  if constexpr (sizeof(T) == 4) {
    const Vec<T> f = reduce_exponent<T>(x, n);
    const Vec<T> scale = power_of_two<T>(n);
    return hn::IfThenZeroElse(vanishes,
                              hn::Mul(hn::Add(f, splat<T>(1)), scale));
  } else {
    const Vec<T> f = reduce_exponent<T>(
        hn::IfThenElse(hn::Gt(x, splat<T>(710)), splat<T>(710), x), n);
    // In two steps, to reach subnormals and infinity.
    const Vec<T> half = hn::Sub(
        hn::MulAdd(n, splat<T>(0.5), splat(kRounder<T>)), splat(kRounder<T>));
    const Vec<T> part = hn::Mul(hn::Add(f, splat<T>(1)), power_of_two<T>(half));
    return hn::IfThenZeroElse(vanishes,
                              hn::Mul(part, power_of_two<T>(hn::Sub(n, half))));
  }
}

template <typename T>
HWY_INLINE Vec<T> hyperbolic_tangent(Vec<T> x) {
  const Vec<T> size = hn::Abs(x);
  const Vec<T> capped =
      hn::IfThenElse(hn::Gt(size, splat<T>(20)), splat<T>(20), size);
  Vec<T> n;
  const Vec<T> f = reduce_exponent<T>(hn::Add(capped, capped), n);
  const Vec<T> scale = power_of_two<T>(n);
  const Vec<T> expm1 = hn::MulAdd(f, scale, hn::Sub(scale, splat<T>(1)));
  return hn::CopySign(hn::Div(expm1, hn::Add(expm1, splat<T>(2))), x);
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
