#include "kernels/exponential.h"

#include <cmath>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/exponential.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
T exponentiate_all(std::span<T> values, T shift) {
  const hn::ScalableTag<T> d;
  const size_t lanes = hn::Lanes(d);
  // Highway's Exp holds between these; the rare rest go to the C library.
  const auto lowest = hn::Set(d, std::is_same_v<T, float> ? -80 : -700);
  const auto highest = hn::Set(d, 80);
  auto sums = hn::Zero(d);
  T rest = 0;
  const auto one_by_one = [&](std::span<T> some) HWY_ATTR {
    for (T& value : some) rest += value = std::exp(value - shift);
  };
  size_t i = 0;
  for (; i + lanes <= values.size(); i += lanes) {
    const auto x = hn::Sub(hn::LoadU(d, &values[i]), hn::Set(d, shift));
    if (hn::AllTrue(d, hn::And(hn::Gt(x, lowest), hn::Lt(x, highest)))) {
      const auto power = hn::Exp(d, x);
      hn::StoreU(power, d, &values[i]);
      sums = hn::Add(sums, power);
    } else {
      one_by_one(values.subspan(i, lanes));
    }
  }
  one_by_one(values.subspan(i));
  return hn::GetLane(hn::SumOfLanes(d, sums)) + rest;
}

}  // namespace

double exponentiate_f64(std::span<double> values, double shift) {
  return exponentiate_all(values, shift);
}

float exponentiate_f32(std::span<float> values, float shift) {
  return exponentiate_all(values, shift);
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(exponentiate_f64);
HWY_EXPORT(exponentiate_f32);

double exponentiate(std::span<double> values, double shift) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_f64)(values, shift);
}

float exponentiate(std::span<float> values, float shift) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_f32)(values, shift);
}

}  // namespace optape
#endif
