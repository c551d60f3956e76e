#pragma once

#include <mutex>
#include <unordered_map>

#include "core/value.h"

namespace optape {

// How far two tensors, or two numbers, lie apart.
struct Distance {
  static constexpr size_t kMostExamples = 16;

  bool is_identical = true;  // In type and bits.
  int64_t differing = 0;
  int64_t unequal_non_finite = 0;
  double largest = 0;           // Of the differences.
  double magnitude = 0;         // The largest finite one.
  double largest_relative = 0;  // Of an element.
  double relative = 0;          // In the 2-norm, over the larger one.
  // The first that differ, of integers and single numbers.
  std::vector<std::pair<double, double>> examples = {};
  int64_t one_sided_nans = 0;

  // Of things that differ by no amount, such as two shapes.
  static Distance incomparable();
};

Distance distance_between(const Tensor& one, const Tensor& other);

// What storing a value in the coarser of two types can do to it.
double rounding_between(DType a, DType b);

// "differs in 3 elements, by up to 0.1 (0.02 of its norm)"
std::string describe(const Distance& distance);

// Thread-safe. It remembers, since weights recur and outputs become inputs.
class Ruler {
 public:
  // Nothing where either has no elements on record. Equal digests are not
  // read. Throws DamagedData.
  std::optional<Distance> measure(Value& a, Value& b);

 private:
  std::mutex mutex_;
  std::unordered_map<uint64_t, Distance> known_;
};

}  // namespace optape
