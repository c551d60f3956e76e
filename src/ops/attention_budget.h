#pragma once

#include <vector>

#include "ops/attention_problem.h"
#include "ops/rounding.h"

namespace optape {

// The full budget of one query's row. It costs many times the row's value.
class AttentionRowBudget {
 public:
  // `row` counts across all heads.
  AttentionRowBudget(const Evaluator& evaluator,
                     const AttentionProblem& problem, int64_t row);

  // Both take the true value of the element.
  double of_output(int64_t column, double value) const;
  double of_log_sum_exp(double value) const;

  // The legal results where those give no useful budget.
  Alternatives output_alternatives(int64_t column, double value) const;
  Alternatives log_sum_exp_alternatives() const;

 private:
  // Returns the scores, and leaves the error of each in `errors_`.
  std::vector<double> score(const Evaluator& evaluator,
                            const AttentionProblem& problem, int64_t row);
  // The budget of an output whose values `v` are all finite.
  double of_finite_output(const Tensor& v, double value) const;
  double of_finite_log_sum_exp(double value) const;
  // Whether a kernel may leave this key out of the weighted sum.
  bool may_skip(size_t key) const {
    return probabilities_[key] <= errors_[key];
  }

  Precision precision_;
  Accumulation accumulation_;
  Tensor values_;
  std::vector<double> probabilities_;
  std::vector<double> errors_;  // Of each probability.
  double shared_error_ = 0;     // Relative, of their sum.
  double largest_move_ = 0;     // Of a score that counts.
  double log_sum_exp_ = 0;      // Of the visible keys alone.
  bool has_hidden_nan_ = false;
  bool scores_overflow_ = false;
  bool is_masked_ = false;
  bool is_under_huge_mask_ = false;
};

}  // namespace optape
