#pragma once

#include "ops/estimate.h"

// Reductions along the last axis of a matrix. `Rows` brings a tensor to that
// form, and a result back.

namespace optape {

class Rows {
 public:
  // No axes means all of them.
  Rows(const Tensor& tensor, Shape axes);

  const Tensor& matrix() const { return matrix_; }
  int64_t length() const { return matrix_.dim(1); }
  // The shape with one element for each row.
  Shape reduced_shape(bool keep_axes) const;
  // Puts the columns of a result in the place of the one reduced axis.
  Estimate along_axis(const Estimate& result) const;

 private:
  Shape shape_;
  Shape axes_;
  Tensor matrix_;
};

// Each returns one column. Integers are exact, and wrap.
Estimate sum_rows(const Evaluator& evaluator, const Estimate& rows,
                  DType dtype);
Estimate mean_rows(const Evaluator& evaluator, const Estimate& rows,
                   DType dtype);
// The sum of squared deviations over (length - correction).
Estimate variance_rows(const Evaluator& evaluator, const Tensor& rows,
                       double correction, DType dtype);

// With `stores_sums`, a kernel keeps each partial sum in `dtype` itself.
Estimate cumulative_sum_rows(const Evaluator& evaluator, const Tensor& rows,
                             DType dtype, bool stores_sums = false);

}  // namespace optape
