#include "ops/attention_budget.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace optape {
namespace {

// The smallest number that programs add to a score in order to hide its key.
constexpr double kHugeMask = -1e4;

}  // namespace

std::vector<double> AttentionRowBudget::score(const Evaluator& evaluator,
                                              const AttentionProblem& problem,
                                              int64_t row) {
  const int64_t head = row / problem.query_count();
  const int64_t query = row % problem.query_count();
  const Tensor q = problem.queries(head).select(0, query).to(DType::kF64);
  const Tensor keys = problem.keys(head);
  const int64_t width = q.numel();
  const bool stores_scores = evaluator.numerics.has(Setting::kScores16);
  std::vector<double> scores(problem.key_count());
  problem.read_bias(head, query, scores);
  is_under_huge_mask_ =
      std::ranges::all_of(scores, [](double s) { return s <= kHugeMask; });
  // No kernel splits the short sum of a score.
  Evaluator unsplit = evaluator;
  unsplit.numerics.bits &= ~static_cast<uint32_t>(Setting::kSplitK16);
  const Accumulation products(unsplit, problem.dtype(),
                              {.uses_matrix_unit = true});
  errors_.assign(scores.size(), 0);
  std::vector<double> key(width);
  for (int64_t j = 0; j < std::ssize(scores); ++j) {
    keys.read(j * width, width, DType::kF64, key.data());
    const double product =
        problem.scale() *
        std::inner_product(key.begin(), key.end(), q.data<double>(), 0.0);
    if (scores[j] == kHidden) {
      // Adding -inf hides no NaN, whereas skipping the key does.
      has_hidden_nan_ |= std::isnan(product + kHidden);
      continue;
    }
    const double cap = problem.soft_cap();
    const double capped = cap == 0 ? product : cap * std::tanh(product / cap);
    scores[j] += capped;
    const Sum sum{width, Run::of(q.data<double>()), Run::of(key.data()),
                  problem.scale()};
    errors_[j] = products.budget(sum);
    scores_overflow_ |= errors_[j] < 0;
    if (cap != 0) {
      // tanh stretches no error. It may be computed as 1 - 2 / (1 + e^2x),
      // which cancels; 16-bit kernels use the GPU's instruction, good to 2^-11.
      errors_[j] +=
          16 * precision_.unit * cap +
          (precision_.storage_unit > 0 ? 0x1p-11 * std::abs(capped) : 0);
    }
    if (const std::optional<Rotation>& rotation = problem.rotation()) {
      // Kernels store the rotated query and key in the type of the data.
      const SumSize size = products.measure(sum);
      errors_[j] +=
          (precision_.storage_unit + 2 * precision_.unit) *
              std::min(2 * size.absolute, 3 * std::sqrt(2 * size.squares)) +
          std::abs(problem.scale()) *
              rotation->product_error(
                  {q.data<double>(), key.size()},
                  query + problem.key_count() - problem.query_count(), key, j);
    }
    if (problem.rounds_keys()) {
      const SumSize size = products.measure(sum);
      errors_[j] += precision_.storage_unit *
                    std::min(size.absolute, 3 * std::sqrt(size.squares));
    }
    if (stores_scores) {
      const SumSize size = products.measure(sum);
      errors_[j] += precision_.storage_unit *
                    (2 * std::abs(scores[j]) +
                     std::min(size.absolute, 3 * std::sqrt(size.squares)));
    }
  }
  return scores;
}

AttentionRowBudget::AttentionRowBudget(const Evaluator& evaluator,
                                       const AttentionProblem& problem,
                                       int64_t row)
    : precision_(evaluator, problem.dtype()),
      accumulation_(evaluator, problem.dtype(), {.uses_matrix_unit = true}),
      values_(problem.values(row / problem.query_count())) {
  const std::vector<double> scores = score(evaluator, problem, row);
  is_masked_ =
      std::ranges::all_of(scores, [](double s) { return s == kHidden; });
  probabilities_.assign(scores.size(), 0);
  if (is_masked_) return;
  const double max = *std::ranges::max_element(scores);
  double sum = 0;
  for (const double s : scores) sum += std::exp(s - max);
  log_sum_exp_ = max + std::log(sum);
  // A probability may be stored in the data's type, narrowed, or flushed.
  const double rounded =
      precision_.storage_unit * (problem.rounds_values() ? 2 : 1) +
      accumulation_.factor_unit();
  const double lost = std::max(precision_.storage_tiny, precision_.min_normal);
  for (size_t j = 0; j < scores.size(); ++j) {
    if (scores[j] == kHidden) {
      errors_[j] = 0;
      continue;
    }
    const double p = probabilities_[j] = std::exp(scores[j] - max) / sum;
    const double moved =
        errors_[j] +
        precision_.unit * (16 + 2 * (std::abs(scores[j]) + std::abs(max)));
    if (p > 0) largest_move_ = std::max(largest_move_, moved);
    // Under a huge negative mask p is 0 and expm1 infinite.
    const double stretched =
        moved < 1 ? p * std::expm1(moved)
                  : std::min(1.0, std::exp(scores[j] - max + moved) / sum);
    errors_[j] = stretched + p * rounded + std::min(p, lost);
    shared_error_ += errors_[j];
  }
  shared_error_ += precision_.growth(std::ssize(scores));
}

double AttentionRowBudget::of_finite_output(const Tensor& v,
                                            double value) const {
  double weighted = 0;
  double farthest = std::abs(value);
  for (size_t j = 0; j < errors_.size(); ++j) {
    const double element = v.data<double>()[j];
    if (!std::isfinite(element) || !(errors_[j] > 0)) continue;
    weighted += errors_[j] * std::abs(element);
    farthest = std::max(farthest, std::abs(element - value));
  }
  const double summed = accumulation_.budget(
      {v.numel(), Run::of(probabilities_.data()), Run::of(v.data<double>())});
  if (summed < 0) return summed;
  // Under a huge mask rounding alone decides the probabilities. The output is
  // then still a mean of values, or zero.
  const double any_mean = farthest * (1 + precision_.growth(v.numel()) +
                                      4 * precision_.storage_unit);
  const double moved = weighted + shared_error_ * std::abs(value);
  return summed + (shared_error_ < 1 ? moved : std::min(moved, any_mean));
}

double AttentionRowBudget::of_output(int64_t column, double value) const {
  const Tensor v = values_.select(1, column).to(DType::kF64);
  if (has_hidden_nan_ || scores_overflow_) return Budget::kUndecided;
  for (size_t j = 0; j < errors_.size(); ++j) {
    // 0 * NaN spreads in kernels that do not skip the key.
    if (!std::isfinite(v.data<double>()[j]) && may_skip(j))
      return Budget::kUndecided;
  }
  return is_masked_ ? Budget::kZeroOrNan : of_finite_output(v, value);
}

Alternatives AttentionRowBudget::output_alternatives(int64_t column,
                                                     double value) const {
  if (scores_overflow_) return {};
  if (is_masked_) return {{0}, {NAN}};
  const Tensor v = values_.select(1, column).to(DType::kF64);
  double skipping = 0;
  double keeping = 0;
  bool may_be_nan = has_hidden_nan_;
  for (size_t j = 0; j < errors_.size(); ++j) {
    const double element = v.data<double>()[j];
    const bool is_doubtful = !std::isfinite(element) && may_skip(j);
    may_be_nan |= is_doubtful;
    if (!is_doubtful) skipping += probabilities_[j] * element;
    if (probabilities_[j] != 0) keeping += probabilities_[j] * element;
  }
  const double budget = of_finite_output(v, skipping);
  if (budget < 0 || (!may_be_nan && !is_under_huge_mask_)) return {};
  using enum Alternative::Standing;
  Alternatives all = {
      {skipping, budget, is_under_huge_mask_ ? kUnspecified : kRight}};
  if (may_be_nan) all.push_back({NAN});
  for (const double other : {keeping, value}) {
    if (std::isinf(other)) all.push_back({other});
  }
  return all;
}

double AttentionRowBudget::of_finite_log_sum_exp(double value) const {
  return (shared_error_ < 1 ? shared_error_ : shared_error_ + largest_move_) +
         2 * precision_.unit * std::abs(value);
}

double AttentionRowBudget::of_log_sum_exp(double value) const {
  // For a row with no keys, kernels write -inf, 0, +inf or a mark of their own.
  if (is_masked_) return Budget::kUnspecified;
  return has_hidden_nan_ || scores_overflow_ ? Budget::kUndecided
                                             : of_finite_log_sum_exp(value);
}

Alternatives AttentionRowBudget::log_sum_exp_alternatives() const {
  if (scores_overflow_ || !has_hidden_nan_) return {};
  return {{log_sum_exp_, of_finite_log_sum_exp(log_sum_exp_)}, {NAN}};
}

}  // namespace optape
