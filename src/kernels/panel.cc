#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/panel.cc"
#include <hwy/foreach_target.h>

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE Vec<T> add_products(Vec<T> a, Vec<T> b, Vec<T> sum) {
  if constexpr (!std::is_integral_v<T>) {
    return hn::MulAdd(a, b, sum);
  } else {
#if HWY_TARGET == HWY_SCALAR
    return splat<T>(static_cast<T>(static_cast<uint32_t>(sum.raw) +
                                   static_cast<int16_t>(a.raw) *
                                       static_cast<int16_t>(b.raw) +
                                   (a.raw >> 16) * (b.raw >> 16)));
#else
    const Tag<int16_t> shorts;
    Vec<T> second = hn::Zero(Tag<T>());
    const Vec<T> first =
        hn::ReorderWidenMulAccumulate(Tag<T>(), hn::BitCast(shorts, a),
                                      hn::BitCast(shorts, b), second, second);
    const Vec<T> pairs = hn::RearrangeToOddPlusEven(first, second);
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // Left to itself, GCC reorders integer sums and copies each one twice.
    asm("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(pairs.raw));
    return sum;
#else
    return hn::Add(sum, pairs);
#endif
#endif
  }
}

template <typename T, int kRows, int kVectors>
void multiply_fixed(const PanelProduct<T>& product) {
  Vec<T> sums[kRows][kVectors];
  T* const c = product.c;
  const int64_t c_stride = product.c_stride;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    sums[i / kVectors][i % kVectors] = hn::Zero(Tag<T>());
    __builtin_prefetch(c + i / kVectors * c_stride + i % kVectors * kLanes<T>,
                       1, 2);
  }
  const T* a = product.a;
  const T* b = product.b;
  const int64_t row_stride = product.a_row_stride;
  const int64_t depth_stride = product.a_depth_stride;
  const auto step = [&]() HWY_ATTR __attribute__((always_inline)) {
    Vec<T> columns[kVectors];
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      columns[v] = load(b + v * kLanes<T>);
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Vec<T> factor = splat(a[r * row_stride]);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = add_products<T>(factor, columns[v], sums[r][v]);
    }
    a += depth_stride;
    b += kPanelWidth<T>;
  };
  const T* const end = b + product.depth * kPanelWidth<T>;
  for (const auto *line = product.ahead, *last = line + product.ahead_count;
       line != last; ++line) {
    __builtin_prefetch(*line, 0, 2);
    step();
    step();
  }
#pragma GCC unroll 2
  while (b != end) step();
  const bool accumulates = product.accumulates;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) {
    T* target = c + i / kVectors * c_stride + i % kVectors * kLanes<T>;
    const Vec<T> sum = sums[i / kVectors][i % kVectors];
    store<T>(accumulates ? hn::Add(load(target), sum) : sum, target);
  }
}

template <typename T, size_t... kIndex>
constexpr auto kernels_of(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&multiply_fixed<T, kIndex / kPanelVectors + 1,
                                    kIndex % kPanelVectors + 1>...};
}

}  // namespace

template <typename T>
void multiply_panel(int64_t rows, int64_t vectors,
                    const PanelProduct<T>& product) {
  static constexpr auto kKernels =
      kernels_of<T>(std::make_index_sequence<kPanelRows * kPanelVectors>());
  kKernels[(rows - 1) * kPanelVectors + vectors - 1](product);
}

template void multiply_panel(int64_t, int64_t, const PanelProduct<double>&);
template void multiply_panel(int64_t, int64_t, const PanelProduct<float>&);
template void multiply_panel(int64_t, int64_t, const PanelProduct<int32_t>&);

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
