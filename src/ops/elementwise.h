#pragma once

#include <string_view>
#include <vector>

#include "ops/estimate.h"

namespace optape {

inline Estimate number(double value) {
  return Estimate::exact(Tensor::scalar(value));
}

// Applies a function of ops/functions.cc to broadcast inputs, in the arithmetic
// of `dtype`, and carries their budgets through it.
Estimate elementwise(const Evaluator& evaluator, std::string_view function,
                     const std::vector<Estimate>& inputs, DType dtype);

// An intermediate that a kernel may or may not round to `dtype`.
Estimate may_round(const Estimate& input, DType dtype);

// A conversion whose result is stored. Floats truncate to integers, and are
// unspecified outside their range.
Estimate cast(const Estimate& input, DType dtype);

// Any value passes where the condition, which broadcasts, holds.
Estimate unspecified_where(const Tensor& condition, Estimate estimate);

// Where the condition holds, the element of `other` is right too.
Estimate or_else_where(const Tensor& condition, const Estimate& estimate,
                       const Tensor& other);

}  // namespace optape
