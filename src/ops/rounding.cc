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

// No partial sum exceeds this, if the order of the terms has nothing to do with
// their values. A random walk that ends at `end` passes x with probability
// exp(-2x(x - end) / S2^2), here 2e-9; and none gets beyond the terms of one
// sign.
double peak_of(const SumSize& size, double end, bool is_hard_bound) {
  const double terms = size.absolute - size.addend;
  const double one_sign = (terms + std::abs(size.total)) / 2;
  const double squares =
      std::max(0.0, size.squares - size.addend * size.addend);
  const double likely = end / 2 + std::sqrt(end * end / 4 + 10 * squares);
  return size.addend + (is_hard_bound ? one_sign : std::min(one_sign, likely));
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
                           bool is_scaled, Terms terms)
    : precision_(evaluator, data), terms_(terms), unit_(precision_.unit) {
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
    sums_in_16_bits_ = true;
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
    size.absolute = size.addend = std::abs(sum.addend);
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
        size.nonzero += term != 0 ? 1 : 0;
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
    if (stop(size)) return size;
  }
  size.total = running;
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

bool Accumulation::never_rounds(const SumSize& size) const {
  if (terms_ != Terms::kShuffledIntegers) return false;
  const double peak =
      std::max(size.addend + size.swing,
               peak_of(size, std::abs(size.total), precision_.is_hard_bound));
  return peak * (sums_in_16_bits_ ? unit_ : precision_.unit) <= 1;
}

double Accumulation::shuffled_dot_16(const SumSize& size) const {
  if (size.nonzero == 0) return 0;
  // Adding 0 rounds nothing. Each other step errs by at most `step`, either
  // way.
  const auto n = static_cast<double>(size.nonzero);
  const double step = unit_ * peak_of(size, size.swing, false);
  const double root = std::min(std::sqrt(size.squares), size.absolute);
  // Terms not far above a step's error are rounded one way more than the other,
  // which adds up over the share of them that no opposite term balances.
  const double drift = n * step / 2 * std::abs(size.total) / size.absolute *
                       std::min(1.0, n * step / size.absolute);
  return 2 * (std::sqrt(n) * step + unit_ * root) + drift;
}

double Accumulation::budget(const SumSize& size, int64_t n) const {
  // Three correct orders of such a sum can give Inf, NaN and 0.
  if (size.absolute > precision_.max) return Budget::kUndecided;
  double total = per_absolute_ * size.absolute + size.flushable;
  if (!never_rounds(size)) {
    const bool is_tighter =
        sums_in_16_bits_ && terms_ != Terms::kAny && !precision_.is_hard_bound;
    total += (is_tighter ? shuffled_dot_16(size) : dot(size, n, unit_)) +
             static_cast<double>(n) * (2 * precision_.tiny + per_term_);
  }
  if (has_fp8_accumulator_) {
    // 14 bits, moved to f32 after every 128 terms.
    total += dot(size, std::min<int64_t>(n, 128), 2 * 0x1p-14);
  }
  return total;
}

double Accumulation::budget(const Sum& sum, double enough) const {
  const int64_t n = term_count(sum);
  const auto is_enough = [&](const SumSize& size) {
    // Whether integers round shows only in the whole sum.
    return terms_ != Terms::kShuffledIntegers && budget(size, n) >= enough;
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
  if (terms_ == Terms::kShuffledIntegers) return per_absolute_;
  if (terms_ == Terms::kShuffled && sums_in_16_bits_)
    return unit_ + per_absolute_;
  // S1 is at least the value, and so is the swing with S2, which holds any
  // addend.
  return dot({.absolute = 1, .swing = 1}, n, unit_) + per_absolute_;
}

}  // namespace optape
