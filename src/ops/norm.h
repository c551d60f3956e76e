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

// The RMS norm of a + b, whose sum a kernel may or may not store first.
Normalized rms_norm_of_sum(const Evaluator& evaluator, const Estimate& sum,
                           const Tensor& weight, double eps);

}  // namespace optape
