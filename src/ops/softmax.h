#pragma once

#include "ops/estimate.h"

namespace optape {

struct SoftmaxOptions {
  int64_t axis = -1;
  // A kernel may keep intermediates in `dtype`: softmax its exponentials, and
  // log_softmax their sum and its logarithm.
  bool stores_intermediates = false;
};

// A row of nothing but -inf may give zeros or NaN.
Estimate softmax(const Evaluator& evaluator, const Tensor& input, DType dtype,
                 const SoftmaxOptions& options);

Estimate log_softmax(const Evaluator& evaluator, const Tensor& input,
                     DType dtype, const SoftmaxOptions& options);

}  // namespace optape
