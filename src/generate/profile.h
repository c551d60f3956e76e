#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "core/random.h"
#include "core/tensor.h"

// New values for a tensor of which there is one example. What the example seems
// to have on purpose is kept, since a kernel may rely on it.

namespace optape {

// One way to choose a float tensor's values.
struct ValueRecipe {
  // "similar", "signed", "positive", "negative", "mean", "scaled", "zeros",
  // "ties", "outliers", "masked" or "thresholds".
  std::string kind = "similar";
  double amount = 0;                // The mean in deviations, or the scale.
  std::vector<double> points = {};  // The thresholds.
};

class Profile {
 public:
  explicit Profile(const Tensor& example);

  Tensor draw(DType dtype, const Shape& shape, const ValueRecipe& recipe,
              uint64_t seed) const;

  double lowest() const { return sample_.front(); }
  double highest() const { return sample_.back(); }
  // The root mean square of the finite values, or 1 if that is 0.
  double scale() const { return scale_; }
  // Integers, masks and labels have only the example's own values.
  bool is_discrete() const { return is_discrete_; }
  // Whether each row sums to 1, or the like.
  bool is_normalised() const;
  bool is_sorted() const { return is_sorted_; }

  // Recipes stay within these.
  double least_allowed = -INFINITY;
  double most_allowed = INFINITY;

 private:
  double similar_value(Generator& random) const;
  double value_of(const ValueRecipe& recipe, Generator& random) const;
  double allowed_value(double value, Generator& random) const;

  std::vector<double> sample_;  // In ascending order.
  double scale_ = 1;
  bool is_discrete_ = false;
  bool is_sorted_ = false;
  bool has_each_value_twice_ = false;
  double corner_ = 0;  // What fills the empty half of a triangular matrix.
  std::vector<size_t> structures_;
};

}  // namespace optape
