#pragma once

#include <optional>

#include "ops/estimate.h"

// Questions about an output whose every element is within its budget.

namespace optape {

// Whether the budget is so wide that the true output times 1.1 would pass.
bool is_too_wide(const Estimate& expected);

// The mean error toward zero, in ulps, where it is too one-sided for rounding
// to nearest.
std::optional<double> truncation_bias(const Estimate& expected,
                                      const Tensor& actual);

}  // namespace optape
