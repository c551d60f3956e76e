#pragma once

#include "core/tensor.h"

namespace optape {

// c = a @ b for matrices. `a` and `b` may have any real dtype and any strides.
// `c` is f32 or f64, which is also the accumulator, and has contiguous rows.
// The result does not depend on the thread count.
void gemm(const Tensor& a, const Tensor& b, const Tensor& c);

}  // namespace optape
