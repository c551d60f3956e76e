#pragma once

#include "core/tensor.h"

namespace optape {

// The moments are of the finite elements, and NaN where there are none.
struct Statistics {
  double min;
  double max;
  double mean;
  double deviation;  // Of the population.
  int64_t nans = 0;
  int64_t infinities = 0;
};

double mean_of(const std::vector<double>& values);

Statistics statistics_of(const Tensor& tensor);

}  // namespace optape
