#pragma once

#include "core/tensor.h"

namespace optape {

struct Ordering {
  int64_t count = 1;
  bool largest_first = true;  // NaN counts as the largest.
  bool nan_first = false;     // Whatever the direction, as in min and max.
  bool sorted = true;
  bool stable = false;
};

struct Ranked {
  Tensor values;
  Tensor indices;  // i64
};

// The first `count` elements of each row of a matrix. Ties leave a kernel a
// choice. Where a row of `chosen` indices is a valid one, that is the result.
Ranked rank_rows(const Tensor& rows, const Ordering& ordering,
                 const Tensor& chosen = {});

}  // namespace optape
