#pragma once

#include "ops/estimate.h"

// Moving elements about, together with their budgets.

namespace optape {

// `move` may view, copy and repeat the elements of any tensor of that shape.
Estimate rearranged(const Estimate& estimate,
                    const std::function<Tensor(const Tensor&)>& move);

// Along the first axis.
Estimate concatenate_rows(const std::vector<Estimate>& parts);

// Whole slices along an axis, which `index` replaces by its own shape.
Tensor take_slices(const Tensor& source, int64_t axis, const Tensor& index);

// `target`, seen as rows, with each row of `rows` at its distinct place.
Estimate put_rows(const Tensor& target, const Tensor& places,
                  const Estimate& rows);

}  // namespace optape
