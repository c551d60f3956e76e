#pragma once

#include "ops/estimate.h"

namespace optape {

struct Normalized {
  Estimate output;
  // With the normalised axes kept at size 1.
  Estimate mean;
  Estimate inverse_deviation;
};

// Both work on the last `axes` axes. `weight` and `bias` may be undefined.
Normalized layer_norm(const Evaluator& evaluator, const Tensor& input,
                      int64_t axes, const Tensor& weight, const Tensor& bias,
                      double eps);
Normalized rms_norm(const Evaluator& evaluator, const Tensor& input,
                    int64_t axes, const Tensor& weight, double eps);

}  // namespace optape
