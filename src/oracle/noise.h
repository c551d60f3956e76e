#pragma once

#include <cstdint>
#include <span>

#include "core/dtype.h"
#include "core/random.h"

// The errors that stand for a kernel's roundings in one run of a graph. They
// depend on the run's number and on the data alone, never on a thread.

namespace optape {

// The numbers that a floating-point format holds.
struct Grid {
  int fraction_bits;
  int min_exponent = -126;
  double max = 0x1p128;

  static Grid of(DType dtype);
};

class Noise {
 public:
  enum class Strength : uint8_t {
    kTrue,
    // Four times as strong, and a value overflows as it does in its type. This
    // finds the choices that rounding can change.
    kCoarse,
    // On the types' own grids. This finds what only they do, such as losing a
    // small addend from each of many numbers that are on the grid already.
    kUnshifted,
  };

  Noise(int64_t run, Strength strength);

  bool is_coarse() const { return strength_ == Strength::kCoarse; }

  // Rounds to a grid that is as fine as the real one, but shifted by an amount
  // that is new in each run. As in a kernel, equal values stay equal, and those
  // that the format holds do not move. Returns whether any value overflowed.
  bool round(std::span<const double> values, Grid grid, double* result) const;

  // A source of errors that is independent of all earlier ones.
  Generator next_source() { return {random_.next()}; }
  // A number of mean 0 and variance 1.
  double next_drift();

  // These give each value a relative error of standard deviation `size`. The
  // first draws it by the value's place in `source`, and adds `drift` to all.
  // The second draws it by the value itself, so that ties stay ties.
  void jitter(std::span<const double> values, Generator source, double size,
              double drift, double* result) const;
  void jitter_by_value(std::span<const double> values, Generator source,
                       double size, double* result) const;

  // The error of an approximated function: each result moves by a standard
  // deviation of `unit` times its entry in `sizes`. One that f32 holds, such as
  // exp(0), is taken to be exact.
  void approximate(std::span<double> results, const double* sizes,
                   double unit) const;
  // The same for any result but zero.
  void shake(std::span<double> results, const double* sizes, double unit) const;

 private:
  double scale() const { return is_coarse() ? 4 : 1; }

  Generator random_;
  Strength strength_;
  double shift_;
  uint64_t salt_;
};

}  // namespace optape
