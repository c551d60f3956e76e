#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace optape {

// What storing a number in a float type may cost it.
struct StorageRounding {
  double half_step;  // Relative to the start of a binade.
  double min_normal;

  // The part of an error that is left. NaN or infinite where either number is
  // not finite.
  [[gnu::always_inline]] double excess(double actual, double expected) const {
    constexpr uint64_t kExponent = uint64_t{0x7FF} << 52;
    // Just below a power of two the gap is half as wide.
    const double size = std::abs(actual);
    const double toward =
        size > std::abs(expected) ? size * (1 - 0x1p-53) : size;
    const auto binade =
        std::bit_cast<double>(std::bit_cast<uint64_t>(toward) & kExponent);
    return std::abs(actual - expected) -
           half_step * (binade > min_normal ? binade : min_normal);
  }
};

// Lists the indices whose excess is neither within `relative` times the
// expected value nor within `floors`, which may be null. Returns how many there
// are.
int64_t find_doubts(StorageRounding rounding, std::span<const double> actual,
                    const double* expected, double relative,
                    const double* floors, int32_t* indices);

}  // namespace optape
