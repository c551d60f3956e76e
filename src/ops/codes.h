#pragma once

#include <algorithm>
#include <cmath>

#include "core/dtype.h"

namespace optape {

// The values that the codes of a type can have.
struct CodeRange {
  DType dtype;
  double lowest;
  double highest;

  static CodeRange of(DType dtype) {
    const DTypeInfo& type = info(dtype);
    if (is_float(dtype)) return {dtype, -type.max, type.max};
    const double count = std::ldexp(1.0, type.bits);
    return is_unsigned(dtype) ? CodeRange{dtype, 0, count - 1}
                              : CodeRange{dtype, -count / 2, count / 2 - 1};
  }

  // Quantisers saturate.
  double nearest(double number) const {
    number = std::clamp(number, lowest, highest);
    return is_float(dtype) ? round_to(dtype, number) : std::nearbyint(number);
  }
};

// Quantisers keep a scale from being zero by floors of their own choosing, of
// which this is the highest in common use.
inline constexpr double kHighestScaleFloor = 1e-5;

}  // namespace optape
