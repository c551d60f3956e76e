#include "core/convert_vectors.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/convert_vectors.cc"
#include <hwy/foreach_target.h>

#include "core/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

template <typename T>
int64_t widen(DType from, const std::byte* source, T* target, int64_t count) {
  int64_t done = 0;
  with_loader<T>(from, [&](const auto loader) HWY_ATTR {
    int64_t i = 0;
    for (; i + kLanes<T> <= count; i += kLanes<T>)
      store<T>(loader(source + i * loader.kSize), target + i);
    done = i;
  });
  return done;
}

HWY_INLINE uint32_t bits_to_round(float value) {
  return std::bit_cast<uint32_t>(value);
}

// Rounded to odd, so that rounding it again does not round twice.
HWY_INLINE uint32_t bits_to_round(double value) {
  const auto nearest = static_cast<float>(value);
  const double back = nearest;
  return (std::bit_cast<uint32_t>(nearest) -
          (std::abs(back) > std::abs(value) ? 1 : 0)) |
         (back != value ? 1 : 0);
}

// Highway 1.0.3 truncates as it narrows. This has no branches, and the compiler
// makes vectors of it.
template <typename From, typename Bits>
void narrow(const From* HWY_RESTRICT source, DType to,
            Bits* HWY_RESTRICT target, int64_t count) {
  const DTypeInfo& type = info(to);
  const int dropped = 23 - type.fraction_bits;
  const auto smallest_normal =
      std::bit_cast<int32_t>(std::ldexp(1.0F, type.min_exponent));
  const int32_t offset = (1 << (dropped - 1)) - 1 - smallest_normal + (1 << 23);
  // Its last place is the step of the subnormals.
  const float shift = std::ldexp(1.0F, type.min_exponent + dropped);
  const int32_t largest = encode_narrow(to, type.max);
  const int32_t overflow = encode_narrow(to, INFINITY);
  const int32_t nan = encode_narrow(to, NAN);
  const int32_t negative_zero = encode_narrow(to, -0.0);
  constexpr int32_t kSign = 1 << (8 * sizeof(Bits) - 1);
  constexpr int32_t kInfinity = 0x7F800000;
  const int32_t overflow_sign = type.has_infinity ? kSign : 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<int32_t>(bits_to_round(source[i]));
    const int32_t size = std::min(bits & INT32_MAX, kInfinity);
    const int32_t normal = (size + offset + (size >> dropped & 1)) >> dropped;
    const int32_t subnormal =
        std::bit_cast<int32_t>(std::bit_cast<float>(size) + shift) -
        std::bit_cast<int32_t>(shift);
    const int32_t code = size < smallest_normal ? subnormal : normal;
    const int32_t sign = code > largest ? overflow_sign
                         : code == 0    ? negative_zero
                                        : kSign;
    const int32_t number =
        (code > largest ? overflow : code) | (bits >> 31 & sign);
    target[i] =
        static_cast<Bits>((bits & INT32_MAX) > kInfinity ? nan : number);
  }
}

template <typename From>
int64_t narrow_all(const From* source, DType to, void* target, int64_t count) {
  if (to == DType::kF32) {
    std::copy_n(source, count, static_cast<float*>(target));
  } else if (size_of(to) == 2) {
    narrow(source, to, static_cast<uint16_t*>(target), count);
  } else {
    narrow(source, to, static_cast<uint8_t*>(target), count);
  }
  return count;
}

}  // namespace

int64_t convert_on_target(DType from, const void* source, DType to,
                          void* target, int64_t count) {
  const auto* bytes = static_cast<const std::byte*>(source);
  if (!is_float(to) || to == DType::kF8E8M0FNU || info(to).bits < 8) return 0;
  if (to == DType::kF64)
    return widen(from, bytes, static_cast<double*>(target), count);
  if (from == DType::kF64)
    return narrow_all(static_cast<const double*>(source), to, target, count);
  if (to == DType::kF32)
    return widen(from, bytes, static_cast<float*>(target), count);
  return from == DType::kF32
             ? narrow_all(static_cast<const float*>(source), to, target, count)
             : 0;
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(convert_on_target);

int64_t convert_vectors(DType from, const void* source, DType to, void* target,
                        int64_t count) {
  return HWY_DYNAMIC_DISPATCH(convert_on_target)(from, source, to, target,
                                                 count);
}

}  // namespace optape
#endif
