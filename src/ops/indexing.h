#pragma once

#include <vector>

#include "ops/estimate.h"

// Exact data movement. Every kind of indexing is first turned into a tensor of
// row-major positions, which `take` reads and `put` writes. Negative indices
// count from the end; any other index out of range is an InvalidCall.

namespace optape {

// start, start + step, ... as i64.
Tensor counting(int64_t count, int64_t start = 0, int64_t step = 1);

// NumPy's advanced indexing. An undefined tensor is a full slice, and a bool
// tensor is a mask.
Tensor positions_of(const Shape& shape, const std::vector<Tensor>& indices);

// Whole slices along one axis, which `index` replaces by its own shape.
Tensor positions_of_slices(const Shape& shape, int64_t axis,
                           const Tensor& index);

// As gather and scatter index: `index` gives the coordinate on one axis, and
// its own coordinates give the others.
Tensor positions_along(const Shape& shape, int64_t axis, const Tensor& index);

Tensor take(const Tensor& source, const Tensor& positions);

// `target` with `values` written at `positions`. Where several go to one place
// any may stay, and the one in `chosen` does if that is defined.
Tensor put(const Tensor& target, const Tensor& positions, const Tensor& values,
           const Tensor& chosen);

// `target` with scale * values added at `positions`, in any order.
Estimate add_at(const Evaluator& evaluator, const Tensor& target,
                const Tensor& positions, const Tensor& values, double scale);

Tensor concatenate_tensors(const std::vector<Tensor>& parts, int64_t axis,
                           DType dtype);

}  // namespace optape
