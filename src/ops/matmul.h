#pragma once

#include "ops/activation_codes.h"

namespace optape {

struct MatmulOptions {
  double alpha = 1;
  Tensor addend = {};  // Broadcast to the result.
  double beta = 1;     // At 0 the addend is ignored, NaN and all.
  // The product may be stored before the addend joins it.
  bool stores_product = false;
  // alpha, beta and what they scale may each be rounded to the result's type.
  bool stores_scalings = false;
  // Codes are packed along the sum. A vector of scales has one for each row of
  // `a` or column of `b`.
  Quantisation of_a = {};
  Quantisation of_b = {};
  bool accumulates_fast = false;  // An fp8 accumulator never moves to f32.
  // Beside 16-bit data, a kernel may dequantise to that type.
  bool may_round_weights = true;
  // Set if the kernel always quantises `a`, whatever the numerics settings say.
  ActivationRules activation_rules = {};
  Tensor judged =
      {};  // The kernel's result, which tells which rule it followed.
};

// alpha * (a @ b) + beta * addend, with NumPy's rules for vectors and batches.
Estimate matmul(const Evaluator& evaluator, const Tensor& a, const Tensor& b,
                DType dtype, const MatmulOptions& options = {});

// What storing a product costs before a bias is added to it, unless it
// overflows.
double stored_product_error(DType dtype, double product);

}  // namespace optape
