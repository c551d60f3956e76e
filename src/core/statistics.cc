#include "core/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace optape {

double mean_of(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) /
         static_cast<double>(values.size());
}

Statistics statistics_of(const Tensor& tensor) {
  const double none = std::nan("");
  Statistics result{none, none, none, none};
  // Welford's method, which does not cancel under a large offset.
  double count = 0;
  double mean = 0;
  double squares = 0;
  std::array<double, 1024> block;
  const int64_t total = tensor.numel();
  for (int64_t start = 0; start < total; start += std::ssize(block)) {
    const int64_t size = std::min(std::ssize(block), total - start);
    tensor.read(start, size, DType::kF64, block.data());
    for (const double value : std::span(block.data(), size)) {
      if (!std::isfinite(value)) {
        ++(std::isnan(value) ? result.nans : result.infinities);
        continue;
      }
      result.min = std::fmin(result.min, value);
      result.max = std::fmax(result.max, value);
      const double step = value - mean;
      mean += step / ++count;
      squares += step * (value - mean);
    }
  }
  if (count > 0) {
    result.mean = mean;
    result.deviation = std::sqrt(squares / count);
  }
  return result;
}

}  // namespace optape
