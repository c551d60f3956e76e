#include "core/summary.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/summary.cc"
#include <hwy/foreach_target.h>

#include "core/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {

// Folds `count` elements, a multiple of 64, into the least, the greatest and
// the sum. It declines where the sum is not finite, or the type is wider than
// f32.
bool fold_on_target(DType dtype, const std::byte* data, int64_t count,
                    double* totals) {
  bool is_folded = false;
  with_loader<float>(dtype, [&](const auto loader) HWY_ATTR {
    constexpr int64_t kWays = 4;
    Vec<float> low = loader(data);
    Vec<float> high = low;
    Vec<float> sum = splat(0.0F);
    for (int64_t i = 0; i < count; i += kWays * kLanes<float>) {
      const std::byte* at = data + i * loader.kSize;
      for (int64_t line = 0; line < kWays * kLanes<float> * loader.kSize;
           line += 64)
        __builtin_prefetch(at + line + 2048);
      Vec<float> x[kWays];
      for (int64_t way = 0; way < kWays; ++way)
        x[way] = loader(at + way * kLanes<float> * loader.kSize);
      low = hn::Min(low, hn::Min(hn::Min(x[0], x[1]), hn::Min(x[2], x[3])));
      high = hn::Max(high, hn::Max(hn::Max(x[0], x[1]), hn::Max(x[2], x[3])));
      sum = hn::Add(sum, hn::Add(hn::Add(x[0], x[1]), hn::Add(x[2], x[3])));
    }
    const float total = sum_of<float>(sum);
    if (!std::isfinite(total)) return;
    totals[0] = std::min<double>(
        totals[0], hn::GetLane(hn::MinOfLanes(Tag<float>(), low)));
    totals[1] = std::max<double>(
        totals[1], hn::GetLane(hn::MaxOfLanes(Tag<float>(), high)));
    totals[2] += total;
    is_folded = true;
  });
  return is_folded;
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {
namespace {

HWY_EXPORT(fold_on_target);

// The order of the elements does not matter, so a dense tensor needs no copy.
Tensor in_memory_order(const Tensor& tensor) {
  Shape axes(tensor.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(), [&](int64_t axis) {
    return tensor.strides()[axis];
  });
  return tensor.permute(axes);
}

}  // namespace

Summary summarize(const Tensor& tensor) {
  constexpr int64_t kBlock = 4096;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Tensor elements = in_memory_order(tensor.as_real());
  const DType dtype = elements.dtype();
  const bool is_dense = elements.is_contiguous();
  const int64_t count = elements.numel();
  Summary summary{};
  std::array<double, 3> totals = {kInfinity, -kInfinity, 0};
  std::array<double, kBlock> block;
  for (int64_t at = 0, size = 0; at < count; at += size) {
    size = std::min(kBlock, count - at);
    if (size >= 64) {
      size -= size % 64;
      if (!is_dense) elements.read(at, size, dtype, block.data());
      const std::byte* data =
          is_dense ? elements.data() + at * size_of(dtype)
                   : reinterpret_cast<const std::byte*>(block.data());
      if (HWY_DYNAMIC_DISPATCH(fold_on_target)(dtype, data, size,
                                               totals.data()))
        continue;
    }
    elements.read(at, size, DType::kF64, block.data());
    for (const double value : std::span(block.data(), size)) {
      if (std::isfinite(value)) {
        totals = {std::min(totals[0], value), std::max(totals[1], value),
                  totals[2] + value};
      } else {
        ++(std::isnan(value) ? summary.nans : summary.infinities);
      }
    }
  }
  const int64_t finite = count - summary.nans - summary.infinities;
  if (finite == 0) totals.fill(std::nan(""));
  return {totals[0], totals[1], totals[2] / static_cast<double>(finite),
          summary.nans, summary.infinities};
}

}  // namespace optape
#endif
