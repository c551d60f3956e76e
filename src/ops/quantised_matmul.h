#pragma once

#include "ops/matmul.h"

namespace optape {

// What `matmul` does where an operand has scales or is packed. A weight is
// decoded a few rows at a time.
Estimate quantised_matmul(const Evaluator& evaluator, const Tensor& a,
                          const Tensor& b, DType dtype,
                          const MatmulOptions& options);

}  // namespace optape
