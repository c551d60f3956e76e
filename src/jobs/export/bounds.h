#pragma once

#include "verify/judge.h"

namespace optape {

// A reference and its budget, as the values that a kernel may store.
struct Bounds {
  Tensor lowest;  // f64, or i64 for integers. Complex numbers are pairs.
  Tensor highest;
  Tensor may_be_nan;
};

// Outside them the verdict is `fail`.
Bounds bounds_of(const Estimate& expected);

}  // namespace optape
