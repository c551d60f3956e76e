#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/error.h"
#include "kernels/exponential.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "ops/attention_budget.h"
#include "ops/offload.h"

namespace optape {
namespace {

constexpr int64_t kQueriesPerBlock = 96;
constexpr double kHidden = -Budget::kInFull;

struct Buffers {
  Tensor output;       // [heads, L, Dv]
  Tensor log_sum_exp;  // [heads, L]
  Tensor magnitudes;   // P @ |V|, like the output; only for the oracle.
};

Tensor absolute_values(const Tensor& values) {
  Tensor result = Tensor::empty(DType::kF64, values.shape());
  result.copy_from(values);
  for (double& x : std::span(result.data<double>(), result.numel())) {
    x = std::isfinite(x) ? std::abs(x) : 0;
  }
  return result;
}

// Turns a row of products into probabilities, and returns its log-sum-exp.
template <typename T>
double to_probabilities(std::span<T> row, std::span<const double> bias,
                        double scale) {
  auto max = static_cast<T>(kHidden);
  bool sees_a_key = false;
  for (size_t j = 0; j < row.size(); ++j) {
    row[j] =
        static_cast<T>(bias[j] == kHidden ? kHidden : scale * row[j] + bias[j]);
    max = std::max(max, row[j]);
    sees_a_key |= row[j] != kHidden;
  }
  if (!sees_a_key) {
    std::ranges::fill(row, 0);
    return kHidden;
  }
  const T sum = exponentiate(row, max);
  const T inverse = 1 / sum;
  for (T& power : row) power *= inverse;
  return max + std::log(static_cast<double>(sum));
}

template <typename T>
void attend_head(const AttentionProblem& problem, int64_t head,
                 const Buffers& buffers) {
  const Tensor q = problem.queries(head);
  const Tensor k = problem.keys(head);
  const Tensor v = problem.values(head);
  const Tensor sizes =
      buffers.magnitudes.defined() ? absolute_values(v) : Tensor();
  const int64_t queries = problem.query_count();
  parallel_for(queries, kQueriesPerBlock, [&](int64_t first, int64_t end) {
    const int64_t count = end - first;
    const int64_t keys = problem.visible_keys(end - 1);
    const Tensor p = Tensor::empty(buffers.output.dtype(), {count, keys});
    gemm(q.narrow(0, first, count), k.narrow(0, 0, keys).move_axis(0, 1), p);
    std::vector<double> bias(keys);
    for (int64_t query = first; query < end; ++query) {
      problem.read_bias(head, query, bias);
      const std::span row(p.data<T>() + (query - first) * keys, keys);
      buffers.log_sum_exp.data<double>()[head * queries + query] =
          to_probabilities(row, bias, problem.scale());
    }
    const auto weigh = [&](const Tensor& columns, const Tensor& result) {
      gemm(p, columns.narrow(0, 0, keys),
           result.select(0, head).narrow(0, first, count));
    };
    weigh(v, buffers.output);
    if (sizes.defined()) weigh(sizes, buffers.magnitudes);
  });
}

Buffers attend(const Evaluator& evaluator, const AttentionProblem& problem) {
  const int64_t heads = element_count(problem.head_shape());
  const Shape shape = {heads, problem.query_count(), problem.value_width()};
  const DType sum_type = evaluator.sum_type(problem.dtype());
  Buffers buffers{Tensor::empty(sum_type, shape),
                  Tensor::empty(DType::kF64, slice(shape, 0, 2)),
                  evaluator.mode == Evaluator::Mode::kFast
                      ? Tensor()
                      : Tensor::empty(DType::kF64, shape)};
  parallel_for(heads, 1, [&](int64_t head, int64_t /*end*/) {
    sum_type == DType::kF64 ? attend_head<double>(problem, head, buffers)
                            : attend_head<float>(problem, head, buffers);
  });
  return buffers;
}

}  // namespace

Attended attention(const Evaluator& evaluator, const Tensor& q, const Tensor& k,
                   const Tensor& v, const AttentionOptions& options) {
  const DType dtype = q.dtype();
  if (!is_float(dtype) || size_of(dtype) == 1) {
    throw Unsupported("attention in {}", name_of(dtype));
  }
  const auto problem = std::make_shared<AttentionProblem>(q, k, v, options);
  const Shape rows =
      concatenate(problem->head_shape(), {problem->query_count()});
  const int64_t width = problem->value_width();
  if (evaluator.offload != nullptr) {
    const Tensor result =
        evaluator.offload->run("attention", problem->arguments(), dtype);
    if (result.defined())
      return {{result.reshape(concatenate(rows, {width})), dtype}, {}};
  }
  const Buffers buffers = attend(evaluator, *problem);
  const int64_t keys = problem->key_count();
  const Precision precision(evaluator, dtype);
  const Accumulation matrix(evaluator, dtype, Accumulation::Unit::kMatrix);
  // The part of each probability's relative error that needs no scores.
  const double of_probability = 16 * precision.unit + precision.storage_unit;
  const double of_sum = of_probability + precision.growth(keys);

  Estimate output{buffers.output, dtype};
  output.budget = Budget::by_row(of_sum, width, [=](int64_t row) {
    return [row, width, &buffers,
            full = AttentionRowBudget(evaluator, *problem, row)](int64_t column,
                                                                 double) {
      return full.of_output(column, buffers.output.at(row * width + column));
    };
  });
  if (buffers.magnitudes.defined()) {
    const double factor = of_probability + matrix.absolute_floor(keys);
    const Tensor& floor = output.budget.floor = buffers.magnitudes;
    for (double& x : std::span(floor.data<double>(), floor.numel()))
      x *= factor;
  }
  if (is_narrow_float(dtype)) {
    output.bias_drift = static_cast<double>(keys) * precision.unit;
  }

  Estimate lse{buffers.log_sum_exp, dtype == DType::kF64 ? dtype : DType::kF32};
  lse.is_statistic = true;
  lse.budget =
      Budget::by_element(2 * precision.unit, [=](int64_t row, double enough) {
        if (of_sum >= enough) return of_sum;
        return AttentionRowBudget(evaluator, *problem, row)
            .of_log_sum_exp(buffers.log_sum_exp.at(row));
      });

  return {output.reshape(concatenate(rows, {width})), lse.reshape(rows)};
}

}  // namespace optape
