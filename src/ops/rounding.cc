#include "ops/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/convert.h"

namespace optape {
namespace {

// The running sum is read after each of this many equal blocks.
constexpr int64_t kBlocks = 16;
constexpr int64_t kBatch = 128;
// So few terms already give most elements the room that they need.
constexpr int64_t kFirstLook = 8;

void load(const Run& run, int64_t start, int64_t count, double* target) {
  convert(run.dtype, run.data + start * run.stride * size_of(run.dtype),
          run.stride, DType::kF64, target, 1, count);
}

int64_t term_count(const Sum& sum) {
  return sum.count + (sum.addend != 0 ? 1 : 0);
}

}  // namespace

Precision::Precision(const Evaluator& evaluator, DType data)
    : is_hard_bound(evaluator.mode == Evaluator::Mode::kHardBound) {
  const DTypeInfo& type = info(data == DType::kF64 ? data : DType::kF32);
  // In f64 the oracle rounds as much as the kernel does.
  unit = data == DType::kF64 ? 0x1p-52 : 0x1p-24;
  min_normal = std::ldexp(1.0, type.min_exponent);
  tiny = evaluator.numerics.has(Setting::kFlushSubnormals)
             ? min_normal
             : std::ldexp(min_normal, -type.fraction_bits);
  max = type.max;
  if (is_narrow_float(data)) {
    storage_unit = unit_roundoff(data);
    storage_tiny = spacing(data, 0) / 2;
  }
}

double Precision::growth(int64_t n) const {
  const auto count = static_cast<double>(n);
  return unit *
         (is_hard_bound ? 2 * (count + 1) : 2 * std::sqrt(count) + count / 2);
}

Accumulation::Accumulation(const Evaluator& evaluator, DType data, Unit unit,
                           bool is_scaled)
    : precision_(evaluator, data), unit_(precision_.unit) {
  const Numerics& numerics = evaluator.numerics;
  const bool is_matrix = unit == Unit::kMatrix;
  const bool is_16_bit = is_float(data) && size_of(data) == 2;
  bool truncates = is_matrix && is_narrow_float(data);
  if (is_matrix && data == DType::kF32 && numerics.has(Setting::kTf32)) {
    // Each factor is cut to 10 fraction bits.
    per_absolute_ += 0x1p-9;
    per_term_ += 0x1p-134;
    truncates = true;
  }
  if (is_matrix && data == DType::kF32 &&
      numerics.has(Setting::kBf16Products)) {
    // Each factor is rounded to bf16.
    per_absolute_ += 0x1p-7 + 0x1p-16;
    per_term_ += precision_.min_normal;
    truncates = true;
  }
  // Matrix units truncate as they add, which doubles each step's error.
  if (truncates && !precision_.is_hard_bound) unit_ *= 2;
  if (is_16_bit && numerics.has(Setting::kSplitK16)) {
    per_absolute_ += precision_.storage_unit;
    per_term_ += precision_.storage_tiny;
  }
  if (is_16_bit && numerics.has(Setting::kAccumulate16)) {
    unit_ = precision_.storage_unit;
    per_term_ += precision_.storage_tiny;
    precision_.max = info(data).max;
  }
  // A kernel may apply each scale to its operand, and store that.
  if (is_scaled)
    per_absolute_ +=
        2 * precision_.unit + (is_16_bit ? 2 * precision_.storage_unit : 0);
  has_fp8_accumulator_ = is_matrix && is_float(data) && size_of(data) == 1 &&
                         numerics.has(Setting::kFp8Accumulator);
  if (is_float(data) && numerics.has(Setting::kFlushSubnormals)) {
    flushed_below_ = std::ldexp(1.0, info(data).min_exponent);
  }
}

template <typename Stop>
SumSize Accumulation::measure_until(const Sum& sum, Stop stop) const {
  SumSize size;
  if (std::isfinite(sum.addend)) {
    size.absolute = std::abs(sum.addend);
    size.squares = sum.addend * sum.addend;
  }
  double running = 0;
  double highest = 0;
  double lowest = 0;
  std::array<double, kBatch> a;
  std::array<double, kBatch> b;
  const bool has_products = sum.b.data != nullptr;
  int64_t start = 0;
  for (int64_t block = 1; block <= kBlocks; ++block) {
    for (const int64_t end = sum.count * block / kBlocks; start < end;) {
      const int64_t count =
          std::min(start == 0 ? kFirstLook : kBatch, end - start);
      load(sum.a, start, count, a.data());
      if (has_products) load(sum.b, start, count, b.data());
      for (int64_t i = 0; i < count; ++i) {
        const double factor = has_products ? b[i] : 1;
        const double term = sum.scale * a[i] * factor;
        if (!std::isfinite(term)) continue;
        running += term;
        size.absolute += std::abs(term);
        size.squares += term * term;
        if (std::min(std::abs(a[i]), std::abs(factor)) < flushed_below_) {
          size.flushable += std::abs(term);
        }
      }
      start += count;
      if (start == kFirstLook && stop(size)) return size;
    }
    highest = std::max(highest, running);
    lowest = std::min(lowest, running);
    size.swing = highest - lowest;
    if (stop(size)) break;
  }
  return size;
}

SumSize Accumulation::measure(const Sum& sum) const {
  return measure_until(sum, [](const SumSize& /*size*/) { return false; });
}

double Accumulation::dot(const SumSize& size, int64_t n, double unit) const {
  const auto count = static_cast<double>(n);
  if (precision_.is_hard_bound) return 2 * (count + 1) * unit * size.absolute;
  // S1 for random rounding, the swing for drift on one-signed data, and S2 for
  // two large terms that cancel. S2 <= S1 also where its square overflows.
  const double root = std::min(std::sqrt(size.squares), size.absolute);
  return unit * (2 * std::sqrt(count) * size.absolute +
                 count * (size.swing + root) / 2);
}

double Accumulation::budget(const SumSize& size, int64_t n) const {
  // Three correct orders of such a sum can give Inf, NaN and 0.
  if (size.absolute > precision_.max) return Budget::kUndecided;
  double total = dot(size, n, unit_) + per_absolute_ * size.absolute +
                 size.flushable +
                 static_cast<double>(n) * (2 * precision_.tiny + per_term_);
  if (has_fp8_accumulator_) {
    // 14 bits, moved to f32 after every 128 terms.
    total += dot(size, std::min<int64_t>(n, 128), 2 * 0x1p-14);
  }
  return total;
}

double Accumulation::budget(const Sum& sum, double enough) const {
  const int64_t n = term_count(sum);
  const auto is_enough = [&](const SumSize& size) {
    return budget(size, n) >= enough;
  };
  const SumSize size = measure_until(sum, is_enough);
  // A kernel may sum before it scales.
  if (size.absolute > precision_.max * std::abs(sum.scale) && sum.scale != 0) {
    return Budget::kUndecided;
  }
  return budget(size, n);
}

double Accumulation::absolute_floor(int64_t n) const {
  return dot({.absolute = 1}, n, unit_) + per_absolute_;
}

double Accumulation::relative_floor(int64_t n) const {
  // S1 is at least the value, and so is the swing with S2, which holds any
  // addend.
  return dot({.absolute = 1, .swing = 1}, n, unit_) + per_absolute_;
}

}  // namespace optape
