// Vectors of the instruction set that is being compiled, and how stored
// elements become them. Highway includes this once for each set.

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "core/dtype.h"

#if defined(OPTAPE_CORE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OPTAPE_CORE_VECTORS_INL_H
#undef OPTAPE_CORE_VECTORS_INL_H
#else
#define OPTAPE_CORE_VECTORS_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Sets with vectors of unknown length are turned off, so arrays may hold these.
template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
using Vec = hn::Vec<Tag<T>>;
template <typename T>
constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

template <typename T>
constexpr DType kDTypeOf = std::is_same_v<T, double>  ? DType::kF64
                           : std::is_same_v<T, float> ? DType::kF32
                                                      : DType::kI32;

constexpr int64_t round_up(int64_t count, int64_t step) {
  return (count + step - 1) / step * step;
}

template <typename T>
HWY_INLINE Vec<T> splat(T value) {
  return hn::Set(Tag<T>(), value);
}
template <typename T>
HWY_INLINE Vec<T> load(const T* source) {
  return hn::LoadU(Tag<T>(), source);
}
template <typename T>
HWY_INLINE void store(Vec<T> vector, T* target) {
  hn::StoreU(vector, Tag<T>(), target);
}
template <typename T>
HWY_INLINE T sum_of(Vec<T> vector) {
  return hn::GetLane(hn::SumOfLanes(Tag<T>(), vector));
}

template <typename T>
HWY_INLINE Vec<T> multiply_add(Vec<T> a, Vec<T> b, Vec<T> c) {
  if constexpr (std::is_integral_v<T>) {
    return hn::Add(hn::Mul(a, b), c);
  } else {
    return hn::MulAdd(a, b, c);
  }
}

template <typename T, typename V>
HWY_INLINE Vec<T> widened(V vector) {
  using From = hn::TFromV<V>;
  if constexpr (std::is_same_v<From, T>) {
    return vector;
  } else if constexpr (sizeof(From) == 4 && sizeof(T) == 4) {
    return hn::ConvertTo(Tag<T>(), vector);
  } else if constexpr (sizeof(From) == 4) {
    return hn::PromoteTo(Tag<T>(), vector);
  } else {
    using Middle = std::conditional_t<sizeof(From) == 1, int32_t, float>;
    return widened<T>(hn::PromoteTo(hn::Rebind<Middle, Tag<T>>(), vector));
  }
}

// A loader turns kLanes<T> elements of kSize bytes each into a vector.
template <typename T, typename Stored>
struct PlainLoader {
  static constexpr int64_t kSize = sizeof(Stored);
  HWY_INLINE Vec<T> operator()(const std::byte* source) const {
    return widened<T>(hn::LoadU(hn::Rebind<Stored, Tag<T>>(),
                                reinterpret_cast<const Stored*>(source)));
  }
};

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
// Shifted into the fields of an f16, an fp8 is off by a power of two. Hardware
// widens that without the slow path of subnormals.
template <typename T, bool kHasUnsignedZero>
struct Fp8Loader {
  static constexpr int64_t kSize = 1;

  explicit Fp8Loader(DType dtype)
      : factor(dtype == DType::kF8E5M2 ? 256 : 128),
        spare_bit(dtype == DType::kF8E5M2 ? 0 : 0x4000),
        scale(std::ldexp(1.0F, info(dtype).min_exponent + 14)) {}

  HWY_INLINE Vec<T> operator()(const std::byte* source) const {
    const hn::Rebind<int16_t, Tag<T>> shorts;
    const hn::Rebind<float, Tag<T>> floats;
    const auto bytes = hn::PromoteTo(
        shorts, hn::LoadU(hn::Rebind<int8_t, Tag<T>>(),
                          reinterpret_cast<const int8_t*>(source)));
    const auto shifted = hn::Mul(bytes, hn::Set(shorts, factor));
    // The spare bit holds a copy of the sign, which has to go. Only the NaN of
    // e4m3fn carries into it, which leaves it set, and so a NaN of f16.
    const auto next =
        kHasUnsignedZero ? shifted : hn::Add(shifted, hn::Set(shorts, factor));
    auto half = hn::Xor(shifted, hn::And(next, hn::Set(shorts, spare_bit)));
    if constexpr (kHasUnsignedZero)
      half = hn::IfThenElse(hn::Eq(bytes, hn::Set(shorts, -128)),
                            hn::Set(shorts, 0x7E00), half);
    return widened<T>(hn::Mul(
        hn::PromoteTo(floats,
                      hn::BitCast(hn::Rebind<hwy::float16_t, Tag<T>>(), half)),
        hn::Set(floats, scale)));
  }

  int16_t factor;
  int16_t spare_bit;
  float scale;
};
#endif

// Calls `use` with the loader of a type, and tells whether there is one.
template <typename T, typename Use>
HWY_INLINE bool with_loader(DType dtype, const Use& use) {
  if (dtype == DType::kI8) return use(PlainLoader<T, int8_t>()), true;
  if (dtype == DType::kU8) return use(PlainLoader<T, uint8_t>()), true;
  if constexpr (std::is_same_v<T, double>) {
    if (dtype == DType::kF64) return use(PlainLoader<T, double>()), true;
  }
  if constexpr (!std::is_integral_v<T>) {
    if (dtype == DType::kF32) return use(PlainLoader<T, float>()), true;
    if (dtype == DType::kBF16)
      return use(PlainLoader<T, hwy::bfloat16_t>()), true;
      // Without the hardware's help, Highway loses the infinities of f16.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
    if (dtype == DType::kF16)
      return use(PlainLoader<T, hwy::float16_t>()), true;
    if (dtype == DType::kF8E4M3FN || dtype == DType::kF8E5M2)
      return use(Fp8Loader<T, false>(dtype)), true;
    if (dtype == DType::kF8E4M3FNUZ)
      return use(Fp8Loader<T, true>(dtype)), true;
#endif
  }
  return false;
}

// Fewer elements than a vector holds, and then zeros.
template <typename T, typename Loader>
HWY_INLINE Vec<T> load_first(const Loader& loader, const std::byte* source,
                             int64_t count) {
  std::byte padded[kLanes<T> * Loader::kSize] = {};
  std::memcpy(padded, source, count * Loader::kSize);
  return loader(padded);
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
