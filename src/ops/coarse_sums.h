#pragma once

#include <span>

#include "core/dtype.h"

// What a sum of products loses on hardware that is coarser than f32. Each model
// follows the roundings that the hardware makes, and so needs the terms one by
// one. They must be finite. docs/budgets.md gives the formulas.

namespace optape {

using Terms = std::span<const double>;

// The most parts into which a kernel is taken to split a sum.
inline constexpr int64_t kMostSplits = 32;

// A sum is split into consecutive parts, and each is stored in `dtype`. The
// parts are then added in f32, or one by one to a total that is stored in
// `dtype` too. The addend may join first or last. With `may_rescale`, what is
// stored may be any multiple of these sums.
double split_sum_error(Terms terms, double addend, DType dtype,
                       bool may_rescale);

// A running sum that is stored in a 16-bit type after each term, or after each
// block of terms.
class NarrowAccumulator {
 public:
  explicit NarrowAccumulator(DType dtype) : dtype_(dtype) {}

  void add(double term);
  // The budget of the sum so far.
  double error() const;
  // The part of it that holds in any order, for n terms whose root sum of
  // squares is `root`.
  static double least_error(DType dtype, double n, double root);

 private:
  DType dtype_;
  double count_ = 0;
  double exact_ = 0;
  double fused_ = 0;    // The stored sum, if each term is added exactly.
  double unfused_ = 0;  // The same, if each term is rounded first.
  double term_squares_ = 0;
  double sum_squares_ = 0;  // Of every running sum.
  double most_ahead_ = 0;   // How far those two stray from the exact sum.
  double most_behind_ = 0;
};

// Each factor of sum(a * b) is truncated or rounded to `fraction_bits`. This is
// the most that any of those ways moves the sum, to first order.
double narrowed_factors_error(Terms a, Terms b, int fraction_bits);

// An fp8 matrix unit aligns a block of products and its accumulator to the
// largest of them, and drops what lies more than 13 bits below that.
// `products` are those of the stored operands, and `terms` the same after any
// scales. Careful kernels move the accumulator to f32 after every 128 terms,
// and fast accumulation never does.
double fp8_sum_error(Terms products, Terms terms, bool is_fast);

}  // namespace optape
