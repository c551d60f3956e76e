#pragma once

#include "ops/estimate.h"

namespace optape {

// Along one axis. A row of nothing but -inf may give zeros or NaN.
Estimate softmax(const Evaluator& evaluator, const Tensor& input, int64_t axis,
                 DType dtype);

Estimate log_softmax(const Evaluator& evaluator, const Tensor& input,
                     int64_t axis, DType dtype);

}  // namespace optape
