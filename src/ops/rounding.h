#pragma once

#include <cstddef>

#include "ops/estimate.h"

// The model of rounding that every budget is built from. docs/budgets.md
// derives the formulas.

namespace optape {

// The arithmetic of a kernel whose data has a given type: f32 for everything
// up to f32, and f64 for f64.
struct Precision {
  Precision(const Evaluator& evaluator, DType data);

  // The relative error of a one-signed sum of n terms.
  double growth(int64_t n) const;

  bool is_hard_bound;
  double unit;        // The relative error of one operation.
  double tiny;        // The absolute error of one that underflows.
  double min_normal;  // What an approximated function may flush to zero.
  double max;
  // The same for storing an intermediate in the data's own type; 0 unless that
  // is narrower than the arithmetic.
  double storage_unit = 0;
  double storage_tiny = 0;
};

// Evenly spaced numbers in memory.
struct Run {
  const std::byte* data = nullptr;
  DType dtype = DType::kF64;
  int64_t stride = 1;

  static Run of(const double* numbers) {
    return {reinterpret_cast<const std::byte*>(numbers)};
  }
  static Run in(const Tensor& tensor, int64_t offset, int64_t stride) {
    return {tensor.data() + offset * size_of(tensor.dtype()), tensor.dtype(),
            stride};
  }
};

// scale * sum(a * b) + addend, or the same of `a` alone where `b` is empty.
struct Sum {
  int64_t count = 0;
  Run a;
  Run b = {};
  double scale = 1;
  double addend = 0;
  // Where `a` and `b` hold scaled fp8 numbers: those numbers as stored.
  Run stored_a = {};
  Run stored_b = {};
};

// What the error of a sum depends on. Terms that are not finite are left out.
struct SumSize {
  double absolute = 0;   // S1
  double squares = 0;    // S2 squared
  double swing = 0;      // W: highest minus lowest running sum
  double flushable = 0;  // S1 of the terms with a subnormal factor
  int64_t nonzero = 0;
  double total = 0;   // Without the addend; 0 until all terms are seen.
  double addend = 0;  // Its size.
  double value = 0;   // The size of the whole sum; likewise 0 until then.
};

// How a kernel sums, beyond what the declared settings say.
struct Summation {
  // What is known of the terms.
  enum class Order : uint8_t { kAny, kShuffled, kShuffledIntegers };

  bool uses_matrix_unit = false;
  bool is_scaled = false;         // Each factor is the product of two numbers.
  bool accumulates_fast = false;  // An fp8 accumulator never moves to f32.
  Order order = Order::kAny;
};

// The budget of a sum.
class Accumulation {
 public:
  Accumulation(const Evaluator& evaluator, DType data, Summation how = {});

  // Stops early once the terms seen so far give a budget of `enough`.
  // Undecided if the sum may overflow on the way.
  double budget(const Sum& sum, double enough = Budget::kInFull) const;
  // The results of a sum that may overflow on the way, and whose true value is
  // `value`. `stored` is the type that its parts may be stored in, and `more`
  // is added to its budget.
  Alternatives alternatives(const Sum& sum, double value,
                            DType stored = DType::kF64, double more = 0) const;

  // The budget of a sum of n terms is at least this times S1, and at least
  // `relative_floor` times its value.
  double absolute_floor(int64_t n) const;
  double relative_floor(int64_t n) const;
  // The most that narrowing one factor changes it, relatively.
  double factor_unit() const { return factor_unit_; }

  SumSize measure(const Sum& sum) const;

 private:
  template <typename Stop>
  SumSize measure_until(const Sum& sum, Stop stop) const;
  double dot(const SumSize& size, int64_t n, double unit) const;
  bool never_rounds(const SumSize& size) const;
  double shuffled_dot_16(const SumSize& size) const;
  double overflow_limit(const Sum& sum, const SumSize& size) const;
  double plain_error(const SumSize& size, int64_t n) const;
  double least_coarse_error(const SumSize& size, int64_t n) const;
  double coarse_error(const Sum& sum, const SumSize& size) const;
  double finite_budget(const Sum& sum, const SumSize& size,
                       double enough) const;

  // The coarse hardware that the settings declare for this type of data.
  enum class Hardware : uint8_t {
    kNone,
    kNarrowedFactors,
    kSplitSums,
    kNarrowAccumulator,
    kFp8Accumulator,
  };

  Precision precision_;
  DType data_;
  Summation how_;
  Hardware hardware_ = Hardware::kNone;
  double unit_;
  bool sums_in_16_bits_ = false;
  int factor_bits_ = 0;
  double factor_unit_ = 0;
  double per_absolute_ = 0;  // What is added for each unit of S1,
  double per_term_ = 0;      // and for each term.
  double flushed_below_ = 0;
};

// The results of a sum whose positive terms add up to `positive`, and whose
// negative ones to `-negative`, where anything beyond `limit` may overflow.
Alternatives overflow_alternatives(Alternative exact, double positive,
                                   double negative, double limit);

}  // namespace optape
