#include "oracle/noise.h"

#include <bit>
#include <cmath>
#include <numbers>

// These loops are most of a noisy run. Wider vectors give the same results.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define OPTAPE_WIDE_LOOP \
  [[gnu::target_clones("default", "avx2", "arch=x86-64-v4")]]
#else
#define OPTAPE_WIDE_LOOP
#endif

namespace optape {
namespace {

// The oracle's own arithmetic is f64, so it needs two bits to spare.
constexpr int kMostBits = 50;
constexpr int kF32Bits = 23;

// Rounds to so many fraction bits, ties to even, with integer operations that
// vectorise.
class BitRounding {
 public:
  explicit BitRounding(int bits)
      : dropped_(52 - bits),
        half_(uint64_t{1} << (dropped_ - 1)),
        mask_(~(2 * half_ - 1)) {}

  double operator()(double x) const {
    const auto bits = std::bit_cast<uint64_t>(x);
    const uint64_t is_odd = (bits >> dropped_) & 1;
    return std::bit_cast<double>((bits + half_ - 1 + is_odd) & mask_);
  }

 private:
  int dropped_;
  uint64_t half_;
  uint64_t mask_;
};

// Uniform, with mean 0 and variance 1.
double draw(uint64_t key) {
  key = (key ^ (key >> 32)) * 0xBF58476D1CE4E5B9;
  key = (key ^ (key >> 29)) * 0x94D049BB133111EB;
  return static_cast<double>(static_cast<int64_t>(key)) *
         (std::numbers::sqrt3 * 0x1p-63);
}

}  // namespace

Grid Grid::of(DType dtype) {
  const DTypeInfo& type = info(real_part(dtype));
  return {std::min(type.fraction_bits, kMostBits), type.min_exponent, type.max};
}

Noise::Noise(int64_t run, Strength strength)
    : random_{Generator{static_cast<uint64_t>(run)}.next()},
      strength_(strength),
      shift_(strength == Strength::kUnshifted
                 ? 1
                 : 1.03 + 0.94 * random_.uniform()),
      salt_(random_.next()) {}

OPTAPE_WIDE_LOOP
bool Noise::round(std::span<const double> values, Grid grid,
                  double* result) const {
  const int bits = grid.fraction_bits - (is_coarse() ? 2 : 0);
  const BitRounding held(std::min(grid.fraction_bits, kF32Bits));
  const BitRounding shifted(bits);
  // Adding and then subtracting this leaves a multiple of the subnormal step.
  const double normal = std::ldexp(1.0, grid.min_exponent);
  // A shift only widens that step, so some runs halve it. Otherwise a value
  // that just escapes underflow in a kernel would do so in none.
  const double pivot =
      std::ldexp(1.5 * normal, (shift_ > 1.7 && !is_coarse() ? 51 : 52) - bits);
  // Scaling down and back never overflows.
  const double down = 1 / shift_;
  const double up = shift_;
  const size_t count = values.size();
  for (size_t i = 0; i < count; ++i) {
    const double x = values[i];
    const double scaled = x * down;
    const double if_subnormal = (scaled + pivot) - pivot;
    const double if_normal = shifted(scaled);
    const double moved =
        (std::abs(scaled) < normal ? if_subnormal : if_normal) * up;
    const double kept = std::abs(x) < normal ? 0.0 : held(x);
    result[i] = kept == x ? x : moved;
  }
  bool has_overflowed = false;
  for (size_t i = 0; is_coarse() && i < count; ++i) {
    if (std::abs(result[i]) <= grid.max || !std::isfinite(result[i])) continue;
    result[i] *= INFINITY;
    has_overflowed = true;
  }
  return has_overflowed;
}

double Noise::next_drift() { return draw(random_.next()); }

OPTAPE_WIDE_LOOP
void Noise::jitter(std::span<const double> values, Generator source,
                   double size, double drift, double* result) const {
  const double base = 1 + scale() * drift;
  size *= scale();
  for (size_t i = 0; i < values.size(); ++i)
    result[i] = values[i] * (base + size * draw(source.after(i).state));
}

void Noise::jitter_by_value(std::span<const double> values, Generator source,
                            double size, double* result) const {
  size *= scale();
  for (size_t i = 0; i < values.size(); ++i) {
    const uint64_t key = std::bit_cast<uint64_t>(values[i]) + source.state;
    result[i] = values[i] * (1 + size * draw(key));
  }
}

OPTAPE_WIDE_LOOP
void Noise::approximate(std::span<double> results, const double* sizes,
                        double unit) const {
  const BitRounding held(kF32Bits);
  unit *= scale();
  for (size_t i = 0; i < results.size(); ++i) {
    const double y = results[i];
    const double error =
        unit * sizes[i] * draw(std::bit_cast<uint64_t>(y) + salt_);
    const double moved = std::abs(error) < INFINITY ? y + error : y;
    results[i] = held(y) != y ? moved : y;
  }
}

OPTAPE_WIDE_LOOP
void Noise::shake(std::span<double> results, const double* sizes,
                  double unit) const {
  unit *= scale();
  for (size_t i = 0; i < results.size(); ++i) {
    const double y = results[i];
    const double error =
        unit * sizes[i] * draw(std::bit_cast<uint64_t>(y) - salt_);
    const double moved = std::abs(error) < INFINITY ? y + error : y;
    results[i] = y != 0 ? moved : y;
  }
}

}  // namespace optape
