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

 private:
  // Returns the scores, and leaves the error of each in `errors_`.
  std::vector<double> score(const Evaluator& evaluator,
                            const AttentionProblem& problem, int64_t row);

  Precision precision_;
  Accumulation accumulation_;
  Tensor values_;
  std::vector<double> probabilities_;
  std::vector<double> errors_;  // Of each probability.
  double shared_error_ = 0;     // Relative, of their sum.
  double largest_move_ = 0;     // Of a score that counts.
  bool is_undecided_ = false;
  bool is_masked_ = false;
};

}  // namespace optape
