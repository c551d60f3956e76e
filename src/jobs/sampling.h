#pragma once

#include "kernels/timing.h"

namespace optape {

// Decides how many runs to ask for, round by round, until their median is
// stable.
class Sampler {
 public:
  Sampler(bool is_cold, double max_seconds)
      : is_cold_(is_cold), max_seconds_(max_seconds) {}

  // A count of 0 when there is enough.
  Repeats next() const;
  // The first round only warms up.
  void add(const Samples& round);

  int64_t count() const { return std::ssize(sorted_); }
  double min() const { return quantile(0); }
  double median() const { return quantile(0.5); }
  // The distance between the quartiles, over the median.
  double spread() const { return (quantile(0.75) - quantile(0.25)) / median(); }
  bool is_stable() const;

 private:
  double quantile(double share) const;

  bool is_cold_;
  double max_seconds_;
  int rounds_ = -1;
  double estimate_ = 0;
  double former_median_ = 0;
  double spent_ = 0;
  Samples sorted_;
};

}  // namespace optape
