#include "ops/attention.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/gemm_tile.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "ops/attention_budget.h"
#include "ops/offload.h"

namespace optape {
namespace {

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
double to_probabilities(std::span<double> row, std::span<const double> bias,
                        const AttentionProblem& problem) {
  const double cap = problem.soft_cap();
  for (double& score : row)
    score *= cap == 0 ? problem.scale() : problem.scale() / cap;
  if (cap != 0) activate(Activation::kTanh, row, row.data());
  for (size_t j = 0; j < row.size(); ++j)
    row[j] =
        bias[j] == kHidden ? kHidden : (cap == 0 ? 1 : cap) * row[j] + bias[j];
  if (std::ranges::all_of(row, [](double score) { return score == kHidden; })) {
    std::ranges::fill(row, 0);
    return kHidden;
  }
  const double max = largest_of(row);
  const double sum = exponentiate(row, max);
  for (double& power : row) power *= 1 / sum;
  return max + std::log(sum);
}

// A few queries would leave a tile's lanes empty. Their whole rows of scores
// are small, and their products stream the keys and values.
void attend_by_rows(const AttentionProblem& problem, int64_t head,
                    const Buffers& buffers) {
  const int64_t queries = problem.query_count();
  const int64_t first = problem.band().first(0);
  const int64_t keys = problem.band().end(queries - 1) - first;
  const Tensor products =
      Tensor::empty(buffers.output.dtype(), {queries, keys});
  gemm(problem.queries(head),
       problem.keys(head).narrow(0, first, keys).move_axis(0, 1), products);
  const Tensor p = products.to(DType::kF64);
  std::vector<double> bias(problem.key_count());
  for (int64_t query = 0; query < queries; ++query) {
    problem.read_bias(head, query, bias);
    buffers.log_sum_exp.data<double>()[head * queries + query] =
        to_probabilities(
            {p.data<double>() + query * keys, static_cast<size_t>(keys)},
            std::span(bias).subspan(first), problem);
  }
  const Tensor v = problem.values(head).narrow(0, first, keys);
  gemm(p, v, buffers.output.select(0, head));
  if (buffers.magnitudes.defined())
    gemm(p, absolute_values(v), buffers.magnitudes.select(0, head));
}

void attend_by_tile(const AttentionProblem& problem, int64_t head,
                    int64_t first, int64_t end, const Buffers& buffers) {
  const auto matrix = [](const Tensor& tensor) {
    return tensor.defined() ? Matrix::of(tensor) : Matrix();
  };
  const auto of_head = [&](const Tensor& buffer) {
    return matrix(buffer.defined() ? buffer.select(0, head) : buffer);
  };
  const Tensor q = problem.queries(head);
  attend_tile(
      {matrix(q), matrix(problem.keys(head)), matrix(problem.values(head)),
       matrix(problem.mask(head)), first, end, q.dim(1), problem.value_width(),
       problem.band(), problem.scale(), problem.soft_cap(),
       of_head(buffers.output), of_head(buffers.magnitudes),
       buffers.log_sum_exp.data<double>() + head * problem.query_count()});
}

double operations_of(const AttentionProblem& problem, int64_t key_width) {
  double scores = 0;
  for (int64_t query = 0; query < problem.query_count(); ++query) {
    scores += static_cast<double>(problem.band().end(query) -
                                  problem.band().first(query));
  }
  return 2 * scores *
         static_cast<double>(element_count(problem.head_shape()) *
                             (key_width + problem.value_width()));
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
  // So many queries share each block of converted keys, and still fit in L2.
  const int64_t per_tile = sum_type == DType::kF64 ? 128 : 256;
  const int64_t queries = problem.query_count();
  const int64_t tiles = (queries + per_tile - 1) / per_tile;
  parallel_for(heads * tiles, 1, [&](int64_t task, int64_t /*end*/) {
    if (queries <= kFewRows) return attend_by_rows(problem, task, buffers);
    const int64_t first = task % tiles * per_tile;
    attend_by_tile(problem, task / tiles, first,
                   std::min(queries, first + per_tile), buffers);
  });
  return buffers;
}

// The alternatives of output elements, which share the work of their row.
struct RowAlternatives {
  Evaluator evaluator;
  std::shared_ptr<AttentionProblem> problem;
  Tensor output;
  int64_t row = -1;
  std::shared_ptr<AttentionRowBudget> of_row = nullptr;

  Alternatives operator()(int64_t position) {
    const int64_t width = problem->value_width();
    if (position / width != row) {
      row = position / width;
      of_row = std::make_shared<AttentionRowBudget>(evaluator, *problem, row);
    }
    return of_row->output_alternatives(position % width, output.at(position));
  }
};

OpSizes sizes_of(const AttentionProblem& problem, const Tensor& q,
                 const Tensor& k) {
  const auto heads = [](const Tensor& x) {
    return x.rank() > 2 ? x.dim(-3) : 1;
  };
  return {"attention",
          {element_count(problem.head_shape()) / heads(q), heads(q), q.dim(-2),
           k.dim(-2), q.dim(-1), heads(k), problem.value_width()}};
}

}  // namespace

Attended attention(const Evaluator& evaluator, const Tensor& q, const Tensor& k,
                   const Tensor& v, const AttentionOptions& options) {
  const DType data = q.dtype();
  if (!is_float(data)) throw Unsupported("attention in {}", name_of(data));
  // Kernels for fp8 queries round their probabilities to fp8, but not the
  // result.
  const DType dtype = size_of(data) == 1 ? DType::kBF16 : data;
  const auto problem = std::make_shared<AttentionProblem>(q, k, v, options);
  const Shape rows =
      concatenate(problem->head_shape(), {problem->query_count()});
  const int64_t width = problem->value_width();
  const DType lse_type = dtype == DType::kF64 ? dtype : DType::kF32;
  // Empty operands may have axes that are far too long to walk.
  const Shape output_shape = concatenate(rows, {width});
  if (element_count(rows) == 0 || (width == 0 && q.dim(-1) == 0)) {
    Estimate lse{
        element_count(rows) == 0 ? Tensor::empty(lse_type, rows) : Tensor(),
        lse_type};
    lse.is_statistic = true;
    return {Estimate::exact(Tensor::empty(dtype, output_shape)), lse};
  }
  if (evaluator.on_sizes) evaluator.on_sizes(sizes_of(*problem, q, k));
  evaluator.count(operations_of(*problem, q.dim(-1)));
  if (evaluator.offload != nullptr && !options.rotation && dtype == data &&
      std::ranges::none_of(options.descales, &Tensor::defined)) {
    const Tensor result =
        evaluator.offload->run("attention", problem->arguments(), dtype);
    const Tensor sums = evaluator.offload->log_sum_exp();
    if (result.defined())
      return {
          {result.reshape(output_shape), dtype},
          sums.defined() ? Estimate::exact(sums.reshape(rows)) : Estimate()};
  }
  const Buffers buffers = attend(evaluator, *problem);
  const int64_t keys = problem->key_count();
  const Precision precision(evaluator, data);
  const Accumulation matrix(evaluator, data, {.uses_matrix_unit = true});
  // The part of each probability's relative error that needs no scores.
  const double of_probability =
      16 * precision.unit + precision.storage_unit + matrix.factor_unit();
  const double of_sum = of_probability + precision.growth(keys);

  Estimate output{buffers.output, dtype};
  output.budget = Budget::by_row(of_sum, width, [=](int64_t row) {
    return [row, width, &buffers,
            full = AttentionRowBudget(evaluator, *problem, row)](int64_t column,
                                                                 double) {
      return full.of_output(column, buffers.output.at(row * width + column));
    };
  });
  output.budget.alternatives =
      RowAlternatives{evaluator, problem, buffers.output};
  if (buffers.magnitudes.defined()) {
    const double factor = of_probability + matrix.absolute_floor(keys);
    const Tensor& floor = output.budget.floor = buffers.magnitudes;
    for (double& x : std::span(floor.data<double>(), floor.numel()))
      x *= factor;
  }
  if (is_narrow_float(dtype)) {
    output.bias_drift = static_cast<double>(keys) * precision.unit;
  }

  Estimate lse{buffers.log_sum_exp, lse_type};
  lse.is_statistic = true;
  lse.budget =
      Budget::by_element(2 * precision.unit, [=](int64_t row, double enough) {
        if (of_sum >= enough) return of_sum;
        return AttentionRowBudget(evaluator, *problem, row)
            .of_log_sum_exp(buffers.log_sum_exp.at(row));
      });
  lse.budget.alternatives = [=](int64_t row) {
    return AttentionRowBudget(evaluator, *problem, row)
        .log_sum_exp_alternatives();
  };

  return {output.reshape(output_shape), lse.reshape(rows)};
}

}  // namespace optape
