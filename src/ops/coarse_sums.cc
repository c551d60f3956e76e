#include "ops/coarse_sums.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

namespace optape {
namespace {

// A rounding error is spread evenly over half a gap either way. This many
// standard deviations of a sum of such errors are allowed. The errors are
// bounded, so their sum gets that far much more rarely than a normal one would.
constexpr double kDeviations = 5.5;

double random_rounding(double squared_half_gaps) {
  return kDeviations * std::sqrt(squared_half_gaps / 3);
}

// The largest power of two that is at most |x|, or 0.
double binade_of(double x) {
  constexpr uint64_t kExponent = uint64_t{0x7FF} << 52;
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) & kExponent);
}

// How far neighbouring parts of a sum usually differ. The lower quartile is not
// misled by a few large parts.
double spread_of(std::span<const double> parts) {
  if (parts.size() < 2) return 0;
  std::array<double, kMostSplits> buffer;
  const auto steps = std::span(buffer).first(parts.size() - 1);
  for (size_t i = 0; i < steps.size(); ++i)
    steps[i] = std::abs(parts[i + 1] - parts[i]);
  const auto quartile = steps.begin() + std::ssize(steps) / 4;
  std::ranges::nth_element(steps, quartile);
  return *quartile;
}

// The ways of cutting an f64 down to fewer fraction bits.
struct Narrowing {
  static constexpr size_t kWays = 3;

  explicit Narrowing(int fraction_bits)
      : last(uint64_t{1} << (52 - fraction_bits)) {}

  // What truncating, rounding ties away from zero, and rounding them to even
  // each add to x.
  std::array<double, kWays> changes(double x) const {
    const auto bits = std::bit_cast<uint64_t>(x);
    const auto change = [&](uint64_t carry) {
      return std::bit_cast<double>((bits + carry) & ~(last - 1)) - x;
    };
    return {change(0), change(last / 2),
            change(last / 2 - ((bits & last) != 0 ? 0 : 1))};
  }

  uint64_t last;  // The last bit that is kept.
};

// What an fp8 matrix unit drops from the terms that it adds in one step.
struct Fp8Step {
  static constexpr size_t kLength = 32;

  Fp8Step(Terms products, Terms terms, double& accumulator) {
    double peak = std::abs(accumulator);
    double scale = 0;
    for (size_t i = 0; i < products.size(); ++i) {
      accumulator += products[i];
      peak = std::max({peak, std::abs(products[i]), std::abs(accumulator)});
      if (products[i] != 0)
        scale = std::max(scale, std::abs(terms[i] / products[i]));
    }
    const double last_bit = 0x1p-13 * binade_of(peak);
    if (last_bit == 0) return;
    quantum = scale * last_bit;
    for (size_t i = 0; i < products.size(); ++i) {
      const double units = products[i] / last_bit;
      const double fraction = units - static_cast<int32_t>(units);
      if (fraction == 0) continue;
      ++inexact_terms;
      dropped += fraction * last_bit * terms[i] / products[i];
    }
  }

  double quantum = 0;  // What the last bit that is kept is worth, once scaled.
  double inexact_terms = 0;
  double dropped = 0;  // With their signs, if each term is cut toward zero.
};

}  // namespace

double split_sum_error(Terms terms, double addend, DType dtype,
                       bool may_rescale) {
  const double unit = unit_roundoff(dtype);
  const auto half_gap = [&](double size) {
    return unit * (may_rescale ? std::abs(size) : binade_of(size));
  };
  // The finest split rounds most often. A coarser one has at most one boundary
  // within each of these parts, where the running sum is at most its peak.
  const int64_t count = std::min(kMostSplits, std::ssize(terms));
  std::array<double, kMostSplits> parts;
  std::array<double, kMostSplits> peaks;
  double running = 0;
  for (int64_t part = 0, i = 0; part < count; ++part) {
    const double start = running;
    double peak = 0;
    for (; i < std::ssize(terms) * (part + 1) / count; ++i) {
      running += terms[i];
      peak = std::max({peak, std::abs(running), std::abs(running + addend)});
    }
    parts[part] = running - start;
    peaks[part] = peak;
  }
  const double spread = spread_of(std::span(parts).first(count));
  double worst = 0;
  double squares = 0;
  double drift = 0;
  for (int64_t part = 0; part < count; ++part) {
    const double of_part = half_gap(parts[part]);
    const double of_total = half_gap(peaks[part]);
    worst += of_part + of_total;
    squares += of_part * of_part + of_total * of_total;
    if (of_total == 0) continue;
    // Parts that differ by less than the total's gap round alike, as those of
    // one-signed or constant data do. Their errors add up and do not cancel.
    const double blur = std::numbers::pi * spread / (2 * of_total);
    drift += std::min(of_total, std::abs(parts[part])) * std::exp(-blur * blur);
  }
  return std::min(worst, random_rounding(squares) + drift);
}

void NarrowAccumulator::add(double term) {
  if (term == 0) return;  // Adding it rounds nothing.
  ++count_;
  exact_ += term;
  fused_ = round_to(dtype_, fused_ + term);
  unfused_ = round_to(dtype_, unfused_ + round_to(dtype_, term));
  term_squares_ += term * term;
  sum_squares_ += exact_ * exact_;
  most_ahead_ = std::max({most_ahead_, fused_ - exact_, unfused_ - exact_});
  most_behind_ = std::min({most_behind_, fused_ - exact_, unfused_ - exact_});
}

double NarrowAccumulator::least_error(DType dtype, double n, double root) {
  // In a typical order the running sums have half the squared size of the last.
  return unit_roundoff(dtype) * random_rounding(n / 2) * root;
}

double NarrowAccumulator::error() const {
  // Terms that are alike, or small beside the sum, round the same way again and
  // again. The plain order shows that drift, and adding in blocks, lanes or
  // trees drifts less.
  const double drift = 2 * (most_ahead_ - most_behind_);
  return drift +
         std::max(unit_roundoff(dtype_) * random_rounding(sum_squares_),
                  least_error(dtype_, count_, std::sqrt(term_squares_)));
}

double narrowed_factors_error(Terms a, Terms b, int fraction_bits) {
  const Narrowing narrowing(fraction_bits);
  const auto largest_shift = [&](Terms narrowed, Terms other) {
    std::array<double, Narrowing::kWays> shifts{};
    for (size_t i = 0; i < narrowed.size(); ++i) {
      const auto changes = narrowing.changes(narrowed[i]);
      for (size_t way = 0; way < shifts.size(); ++way)
        shifts[way] += changes[way] * other[i];
    }
    const auto [lowest, highest] = std::ranges::minmax(shifts);
    return std::max(-lowest, highest);
  };
  return largest_shift(a, b) + largest_shift(b, a);
}

double fp8_sum_error(Terms products, Terms terms, bool is_fast) {
  constexpr size_t kPromotionPeriod = 128;
  double accumulator = 0;
  double quanta = 0;
  double worst = 0;
  double squares = 0;
  double dropped = 0;
  for (size_t start = 0; start < terms.size(); start += Fp8Step::kLength) {
    if (!is_fast && start % kPromotionPeriod == 0) accumulator = 0;
    const size_t length = std::min(Fp8Step::kLength, terms.size() - start);
    const Fp8Step step(products.subspan(start, length),
                       terms.subspan(start, length), accumulator);
    quanta += step.quantum;
    worst += step.inexact_terms * step.quantum;
    squares += step.inexact_terms * step.quantum * step.quantum;
    dropped += step.dropped;
  }
  // The accumulator is cut too, and twice a step by units that add 16 terms.
  worst += 2 * quanta;
  if (!is_fast) return worst;
  // The worst case would here be a large part of the result. Terms are cut
  // toward zero, so what those of opposite signs lose cancels.
  return std::min(worst, std::abs(dropped) + quanta + 3 * std::sqrt(squares));
}

}  // namespace optape
