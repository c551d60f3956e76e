#pragma once

#include "core/tensor.h"

namespace optape {

// Of the finite elements; NaN where there are none.
struct Summary {
  double min;
  double max;
  double mean;
  int64_t nans = 0;
  int64_t infinities = 0;
};

// One pass, at the speed of memory. Both halves of a complex number count.
Summary summarize(const Tensor& tensor);

}  // namespace optape
