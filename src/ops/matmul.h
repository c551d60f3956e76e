#pragma once

#include "ops/estimate.h"

namespace optape {

struct MatmulOptions {
  double alpha = 1;
  Tensor addend = {};  // Broadcast to the result.
  double beta = 1;     // At 0 the addend is ignored, NaN and all.
  // The product may be stored before the addend joins it.
  bool stores_product = false;
  // alpha, beta and what they scale may each be rounded to the result's type.
  bool stores_scalings = false;
  // What each block of an operand is multiplied by: one number, a vector with
  // one for each row of `a` or column of `b`, or a matrix of blocks.
  Tensor a_scale = {};
  Tensor b_scale = {};
  int64_t group_size = 0;         // Of blocks that do not divide their axis.
  bool accumulates_fast = false;  // An fp8 accumulator never moves to f32.
};

// alpha * (a @ b) + beta * addend, with NumPy's rules for vectors and batches.
Estimate matmul(const Evaluator& evaluator, const Tensor& a, const Tensor& b,
                DType dtype, const MatmulOptions& options = {});

// What storing a product costs before a bias is added to it, unless it
// overflows.
double stored_product_error(DType dtype, double product);

}  // namespace optape
