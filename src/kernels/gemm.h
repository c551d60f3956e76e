#pragma once

#include "core/tensor.h"
#include "kernels/schedule.h"

namespace optape {

// A factor for each block of an operand. One block may be a row, a column, a
// group along the depth, or all of it.
struct Scales {
  Tensor values = {};  // A matrix of blocks, or undefined.
  int64_t block_rows = 1;
  int64_t block_columns = 1;
};

struct GemmOptions {
  bool accumulates = false;  // Adds to what `c` holds.
  double alpha = 1;
  // Where both have groups along the depth, they are the same groups.
  Scales a_scales = {};
  Scales b_scales = {};
  Schedule schedule = {};
};

// c = alpha * a @ b, for each matrix of one batch shape. `a` and `b` may have
// any real dtype and any strides. `c` has contiguous rows and is the
// accumulator: f64, f32, or i32 if sums_in_i32 and nothing is scaled. The
// result does not depend on the thread count.
void gemm(const Tensor& a, const Tensor& b, const Tensor& c,
          const GemmOptions& options = {});

// Whether the operands are integers of one byte whose sums cannot overflow.
bool sums_in_i32(DType a, DType b, int64_t depth);

}  // namespace optape
