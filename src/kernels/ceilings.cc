#include "kernels/ceilings.h"

#include <algorithm>
#include <chrono>

#include "kernels/gemm.h"
#include "kernels/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ceilings.cc"
#include <hwy/foreach_target.h>

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {

// Multiplies panels that lie in L1, and returns the operations.
double spin_on_target() {
  constexpr int64_t kWidth = kPanelWidth<float>;
  constexpr int64_t kDepth = 4096 / kWidth;
  constexpr int kRepeats = 10000;
  alignas(64) const float a[kPanelRows * kDepth] = {};
  alignas(64) const float b[kDepth * kWidth] = {};
  alignas(64) float c[kPanelRows * kWidth];
  for (int i = 0; i < kRepeats; ++i)
    multiply_panel<float>(kPanelRows, kPanelVectors,
                          {a, 1, kPanelRows, b, kDepth, c, kWidth, false});
  return 2.0 * kRepeats * kPanelRows * kWidth * kDepth;
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {
namespace {

HWY_EXPORT(spin_on_target);

// Reads several times the last cache on all threads, and returns the bytes.
double sweep_memory() {
  constexpr int64_t kRow = 4096;
  static const int64_t rows =
      std::max<int64_t>(3 * cache_sizes().last, 128 << 20) /
      (kRow * size_of(DType::kF32));
  static const Tensor memory = Tensor::full(DType::kF32, {rows, kRow}, 1);
  gemm(memory.narrow(0, 0, 1), memory.move_axis(0, 1),
       Tensor::empty(DType::kF32, {1, rows}));
  return static_cast<double>(memory.byte_count());
}

double spin_threads() {
  std::vector<double> operations(thread_count());
  parallel_for(std::ssize(operations), 1, [&](int64_t i, int64_t /*end*/) {
    operations[i] = HWY_DYNAMIC_DISPATCH(spin_on_target)();
  });
  return operations[0] * static_cast<double>(operations.size());
}

double best_per_nanosecond(double (*work)()) {
  double best = 0;
  for (int i = 0; i < 12; ++i) {
    const auto start = std::chrono::steady_clock::now();
    const double amount = work();
    best = std::max(best, amount / std::chrono::duration<double, std::nano>(
                                       std::chrono::steady_clock::now() - start)
                                       .count());
  }
  return best;
}

}  // namespace

Ceilings measure_ceilings() {
  return {best_per_nanosecond(spin_threads), best_per_nanosecond(sweep_memory)};
}

void clear_caches() { sweep_memory(); }

}  // namespace optape
#endif
