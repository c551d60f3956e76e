#pragma once

#include "core/call.h"

// Coverage by calls alone hides a few heavy kernels among many light ones, so
// each call also has an amount of work: its arithmetic operations.

namespace optape {

// Estimates the work of a call from its shapes alone, so that calls with no
// reference or no data count too. It takes an operation for each element. A
// kernel that may be a matrix product is counted as one.
class WorkEstimate {
 public:
  explicit WorkEstimate(const Call& call);  // From its arguments.
  void add_results(const Outcome& outcome);
  double operations() const;
  double elements() const { return elements_; }

 private:
  void add(const TensorValue& tensor);

  bool may_be_product_;
  double elements_ = 0;
  int64_t matrices_ = 0;
  double log_sizes_ = 0;  // Summed over the matrices.
  // The first matrix is `batch_` blocks of `rows_` by `columns_`.
  double batch_ = 1;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t with_same_batch_ = 0;
  int64_t with_same_shape_ = 0;
};

// The same for a whole call. It is 0 for one that shows no tensor. Where the
// oracle has `counted` the arithmetic, that replaces the guess of a product.
double work_of(const Call& call, std::optional<double> counted = std::nullopt);

// Computing calls that were recorded, and then deleted.
struct Dropped {
  // Those that nobody checked.
  int64_t calls = 0;
  double work = 0;  // 0 where it is not known.
  // Those that had passed while the program ran.
  int64_t passed = 0;
  double passed_work = 0;

  Dropped& operator+=(const Dropped& more) {
    calls += more.calls;
    work += more.work;
    passed += more.passed;
    passed_work += more.passed_work;
    return *this;
  }
};

}  // namespace optape
