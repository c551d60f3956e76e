#include "kernels/screening.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/screening.cc"
#include <hwy/foreach_target.h>

#include "core/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {

int64_t screen_on_target(StorageRounding rounding,
                         std::span<const double> actual, const double* expected,
                         double relative, const double* floors,
                         int32_t* indices) {
  constexpr int64_t kBlock = 256;
  int64_t found = 0;
  for (int64_t start = 0; start < std::ssize(actual); start += kBlock) {
    const int64_t count = std::min(kBlock, std::ssize(actual) - start);
    double margins[kBlock + kLanes<double>];
    for (int64_t i = 0; i < count; ++i) {
      const double by_value = relative * std::abs(expected[start + i]);
      const double floor = floors != nullptr && floors[start + i] > by_value
                               ? floors[start + i]
                               : by_value;
      margins[i] =
          floor - rounding.excess(actual[start + i], expected[start + i]);
    }
    std::fill_n(margins + count, kLanes<double>, 0);
    for (int64_t i = 0; i < count; i += kLanes<double>) {
      uint8_t bits[8] = {};
      hn::StoreMaskBits(Tag<double>(),
                        hn::Not(hn::Ge(load(margins + i), splat(0.0))), bits);
      for (unsigned rest = bits[0]; rest != 0; rest &= rest - 1) {
        indices[found++] =
            static_cast<int32_t>(start + i + std::countr_zero(rest));
      }
    }
  }
  return found;
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(screen_on_target);

int64_t find_doubts(StorageRounding rounding, std::span<const double> actual,
                    const double* expected, double relative,
                    const double* floors, int32_t* indices) {
  return HWY_DYNAMIC_DISPATCH(screen_on_target)(rounding, actual, expected,
                                                relative, floors, indices);
}

}  // namespace optape
#endif
