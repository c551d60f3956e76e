#include "ops/rounding.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/convert.h"
#include "ops/coarse_sums.h"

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

using Order = Summation::Order;

std::vector<double> numbers_of(const Run& run, int64_t count) {
  std::vector<double> numbers(count, 1);
  if (run.data != nullptr) load(run, 0, count, numbers.data());
  return numbers;
}

// The factors of a sum and their products, with 0 where a term is not finite.
struct Factors {
  Factors(const Run& first, const Run& second, int64_t count, double scale)
      : a(numbers_of(first, count)),
        b(numbers_of(second, count)),
        terms(count) {
    for (int64_t i = 0; i < count; ++i) {
      terms[i] = scale * a[i] * b[i];
      if (!std::isfinite(terms[i])) terms[i] = a[i] = b[i] = 0;
    }
  }

  std::vector<double> a;
  std::vector<double> b;
  std::vector<double> terms;
};

// S2 is at most S1, which also holds where its square overflows.
double root_of(const SumSize& size) {
  return std::min(std::sqrt(size.squares), size.absolute);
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

Accumulation::Accumulation(const Evaluator& evaluator, DType data,
                           Summation how)
    : precision_(evaluator, data),
      data_(data),
      how_(how),
      unit_(precision_.unit) {
  const Numerics& numerics = evaluator.numerics;
  const bool is_16_bit = is_float(data) && size_of(data) == 2;
  const bool narrows =
      how.uses_matrix_unit && data == DType::kF32 &&
      (numerics.has(Setting::kTf32) || numerics.has(Setting::kBf16Products));
  // Matrix units truncate as they add, which doubles each step's error.
  if ((narrows || (how.uses_matrix_unit && is_narrow_float(data))) &&
      !precision_.is_hard_bound)
    unit_ *= 2;
  if (narrows) {
    // Hardware truncates or rounds to tf32, but always rounds to bf16.
    const bool is_bf16 = numerics.has(Setting::kBf16Products);
    hardware_ = Hardware::kNarrowedFactors;
    factor_bits_ = is_bf16 ? 7 : 10;
    factor_unit_ = is_bf16 ? 0x1p-8 : 0x1p-10;
    per_absolute_ += factor_unit_ * factor_unit_;
    per_term_ += is_bf16 ? precision_.min_normal : 0x1p-134;
  } else if (is_16_bit && numerics.has(Setting::kAccumulate16)) {
    sums_in_16_bits_ = true;
    per_term_ += precision_.storage_tiny;
    // A bound that holds in any order has no use for the running sums.
    if (how.order == Order::kAny && !precision_.is_hard_bound) {
      hardware_ = Hardware::kNarrowAccumulator;
    } else {
      unit_ = precision_.storage_unit;
    }
  } else if (is_16_bit && numerics.has(Setting::kSplitK16)) {
    hardware_ = Hardware::kSplitSums;
  } else if (how.uses_matrix_unit && is_float(data) && size_of(data) == 1 &&
             numerics.has(Setting::kFp8Accumulator)) {
    hardware_ = Hardware::kFp8Accumulator;
  }
  // A kernel may apply each scale to its operand, and round that.
  if (how.is_scaled) per_absolute_ += 2 * precision_.unit;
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
  size.value = std::abs(running + (size.addend != 0 ? sum.addend : 0));
  return size;
}

SumSize Accumulation::measure(const Sum& sum) const {
  return measure_until(sum, [](const SumSize& /*size*/) { return false; });
}

double Accumulation::dot(const SumSize& size, int64_t n, double unit) const {
  const auto count = static_cast<double>(n);
  if (precision_.is_hard_bound) return 2 * (count + 1) * unit * size.absolute;
  // S1 for random rounding, the swing for drift on one-signed data, and S2 for
  // two large terms that cancel.
  return unit * (2 * std::sqrt(count) * size.absolute +
                 count * (size.swing + root_of(size)) / 2);
}

bool Accumulation::never_rounds(const SumSize& size) const {
  if (how_.order != Order::kShuffledIntegers) return false;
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
  // Terms not far above a step's error are rounded one way more than the other,
  // which adds up over the share of them that no opposite term balances.
  const double drift = n * step / 2 * std::abs(size.total) / size.absolute *
                       std::min(1.0, n * step / size.absolute);
  return 2 * (std::sqrt(n) * step + unit_ * root_of(size)) + drift;
}

// Where the terms of one sign add up to more than this, the sum may overflow.
double Accumulation::overflow_limit(const Sum& sum, const SumSize& size) const {
  // A kernel may sum before it scales.
  const double shrink = sum.scale == 0 ? 1 : std::min(1.0, std::abs(sum.scale));
  // In f16 they often do, while no sum that a kernel stores comes near the end
  // of the range.
  const double narrow = info(data_).max * shrink;
  const bool reaches_narrow =
      (sums_in_16_bits_ || hardware_ == Hardware::kSplitSums) &&
      size.addend + size.swing + 3 * root_of(size) > narrow;
  return reaches_narrow ? narrow : precision_.max * shrink;
}

double Accumulation::plain_error(const SumSize& size, int64_t n) const {
  const double total = per_absolute_ * size.absolute + size.flushable;
  if (never_rounds(size)) return total;
  const bool is_shuffled = sums_in_16_bits_ && how_.order != Order::kAny &&
                           !precision_.is_hard_bound;
  return total + (is_shuffled ? shuffled_dot_16(size) : dot(size, n, unit_)) +
         static_cast<double>(n) * (2 * precision_.tiny + per_term_);
}

// What coarse hardware is allowed whatever the order of the terms. It needs no
// second look at them, and is enough for most elements of a correct output.
double Accumulation::least_coarse_error(const SumSize& size, int64_t n) const {
  const auto count = static_cast<double>(n);
  const bool is_worst_case = precision_.is_hard_bound;
  switch (hardware_) {
    case Hardware::kNone:
      return 0;
    case Hardware::kNarrowedFactors: {
      // Truncation shrinks every term, and so the sum. The rest of each term's
      // error is random, also where a kernel scales a factor before it narrows.
      const double worst = 2 * (size.absolute - size.addend);
      const double squares = size.squares - size.addend * size.addend;
      const double likely =
          2 * std::abs(size.total) + 4 * std::sqrt(std::max(0.0, squares));
      return factor_unit_ * (is_worst_case ? worst : std::min(worst, likely));
    }
    case Hardware::kSplitSums: {
      // Up to 8 parts may be interleaved, or be added in any order by atomics.
      const double parts = std::min(count, static_cast<double>(kMostSplits));
      const double worst = (parts + 1) * size.absolute;
      const double likely = std::hypot(3.5 * size.value, 5 * root_of(size));
      return precision_.storage_unit *
                 (is_worst_case ? worst : std::min(worst, likely)) +
             2 * parts * precision_.storage_tiny;
    }
    case Hardware::kNarrowAccumulator:
      return NarrowAccumulator::least_error(
          data_, static_cast<double>(size.nonzero), root_of(size));
    case Hardware::kFp8Accumulator: {
      const double run = how_.accumulates_fast ? count : std::min(count, 128.0);
      return 0x1p-13 * (is_worst_case
                            ? 2 * run * size.absolute
                            : std::min(count, 128.0) / 4 * root_of(size));
    }
  }
  return 0;
}

// What coarse hardware does to these very terms.
double Accumulation::coarse_error(const Sum& sum, const SumSize& size) const {
  const Factors factors(sum.a, sum.b, sum.count, sum.scale);
  const double addend = size.addend != 0 ? sum.addend : 0;
  switch (hardware_) {
    case Hardware::kNone:
      return 0;
    case Hardware::kNarrowedFactors:
      return std::abs(sum.scale) *
             narrowed_factors_error(factors.a, factors.b, factor_bits_);
    case Hardware::kSplitSums:
      return split_sum_error(factors.terms, addend, data_,
                             how_.is_scaled || std::abs(sum.scale) != 1);
    case Hardware::kNarrowAccumulator: {
      // The accumulator holds the sum before it is scaled.
      if (sum.scale == 0) return 0;
      NarrowAccumulator forward(data_);
      NarrowAccumulator backward(data_);
      forward.add(addend / sum.scale);
      for (int64_t i = 0; i < sum.count; ++i) {
        forward.add(factors.terms[i] / sum.scale);
        backward.add(factors.terms[sum.count - 1 - i] / sum.scale);
      }
      backward.add(addend / sum.scale);
      return std::abs(sum.scale) * std::max(forward.error(), backward.error());
    }
    case Hardware::kFp8Accumulator: {
      const bool is_scaled = sum.stored_a.data != nullptr;
      const Factors stored(is_scaled ? sum.stored_a : sum.a,
                           is_scaled ? sum.stored_b : sum.b, sum.count, 1);
      return fp8_sum_error(stored.terms, factors.terms, how_.accumulates_fast);
    }
  }
  return 0;
}

double Accumulation::finite_budget(const Sum& sum, const SumSize& size,
                                   double enough) const {
  const int64_t n = term_count(sum);
  const double plain = plain_error(size, n);
  const double least = least_coarse_error(size, n);
  if (hardware_ == Hardware::kNone || plain + least >= enough)
    return plain + least;
  return plain + std::max(least, coarse_error(sum, size));
}

double Accumulation::budget(const Sum& sum, double enough) const {
  const int64_t n = term_count(sum);
  // Whether integers round shows only in the whole sum.
  const bool may_stop =
      std::isfinite(enough) && how_.order != Order::kShuffledIntegers;
  const SumSize size = measure_until(sum, [&](const SumSize& so_far) {
    return may_stop &&
           plain_error(so_far, n) + least_coarse_error(so_far, n) >= enough;
  });
  // Three correct orders of such a sum can give Inf, NaN and 0.
  if (size.absolute > overflow_limit(sum, size)) return Budget::kUndecided;
  return finite_budget(sum, size, enough);
}

Alternatives Accumulation::alternatives(const Sum& sum, double value,
                                        DType stored, double more) const {
  const SumSize size = measure(sum);
  const double budget = finite_budget(sum, size, Budget::kInFull) + more;
  if (!std::isfinite(budget)) return {};
  const double signed_total = size.total + (size.addend != 0 ? sum.addend : 0);
  return overflow_alternatives(
      {value, budget}, (size.absolute + signed_total) / 2,
      (size.absolute - signed_total) / 2,
      std::min(overflow_limit(sum, size), info(stored).max) - budget);
}

double Accumulation::absolute_floor(int64_t n) const {
  return dot({.absolute = 1}, n, unit_) + per_absolute_;
}

double Accumulation::relative_floor(int64_t n) const {
  // An addend may make up the whole value, and only a split sum charges for it.
  const double coarse =
      hardware_ == Hardware::kSplitSums
          ? precision_.storage_unit * std::min(3.5, static_cast<double>(n))
          : 0;
  if (how_.order == Order::kShuffledIntegers) return per_absolute_ + coarse;
  if (how_.order == Order::kShuffled && sums_in_16_bits_)
    return unit_ + per_absolute_;
  // S1 is at least the value, and so is the swing with S2, which holds any
  // addend.
  return dot({.absolute = 1, .swing = 1}, n, unit_) + per_absolute_ + coarse;
}

Alternatives overflow_alternatives(Alternative exact, double positive,
                                   double negative, double limit) {
  const bool rises = positive > std::max(limit, 0.0) || exact.value == INFINITY;
  const bool falls =
      negative > std::max(limit, 0.0) || exact.value == -INFINITY;
  Alternatives all = {exact};
  if (rises && falls) all.push_back(Alternative::by_overflow(NAN));
  if (!std::isfinite(exact.value)) return all;
  if (rises) all.push_back(Alternative::by_overflow(INFINITY));
  if (falls) all.push_back(Alternative::by_overflow(-INFINITY));
  return all;
}

}  // namespace optape
