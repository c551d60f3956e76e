#include "ops/softmax.h"

#include <algorithm>
#include <cmath>

#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "ops/offload.h"
#include "ops/reduce.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// One row, exponentiated.
struct Row {
  std::vector<double> x;
  std::vector<double> powers;
  double max = -Budget::kInFull;
  double sum;

  Row(const Tensor& rows, int64_t row) : x(rows.dim(1)) {
    rows.read(row * rows.dim(1), rows.dim(1), DType::kF64, x.data());
    max = largest_of(x);
    powers = x;
    sum = exponentiate(powers, max);
  }

  bool is_masked() const {
    return std::ranges::all_of(x,
                               [](double v) { return v == -Budget::kInFull; });
  }
  double probability(int64_t i) const { return powers[i] / sum; }
  double magnitude(int64_t i) const {
    return std::isinf(x[i]) ? 0 : std::abs(x[i]);
  }

  // The relative error that all probabilities share: the sum rounds, and x and
  // max may each round before exp stretches them. Elements equal to the
  // maximum round as it does, which leaves a row under a huge mask exact.
  double shared_error(const Precision& precision) const {
    double mean_reach = 0;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      if (x[i] != max)
        mean_reach += probability(i) * (magnitude(i) + std::abs(max));
    }
    return precision.growth(std::ssize(x)) +
           precision.unit * (16 + 2 * mean_reach);
  }
  double own_error(int64_t i, const Precision& precision) const {
    return x[i] == max ? 0
                       : 2 * precision.unit * (magnitude(i) + std::abs(max));
  }
};

Precision precision_for(const Evaluator& evaluator, DType dtype,
                        const SoftmaxOptions& options) {
  Precision precision(evaluator, dtype);
  if (!options.stores_intermediates) {
    precision.storage_unit = precision.storage_tiny = 0;
  }
  return precision;
}

template <typename Fill>
Tensor map_rows(const Tensor& rows, Fill fill) {
  Tensor result = Tensor::empty(DType::kF64, rows.shape());
  if (rows.numel() == 0) return result;
  const int64_t length = rows.dim(1);
  parallel_for(rows.dim(0), grain_for(length), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      fill(Row(rows, row),
           std::span(result.data<double>() + row * length, length));
    }
  });
  return result;
}

}  // namespace

Estimate softmax(const Evaluator& evaluator, const Tensor& input, DType dtype,
                 const SoftmaxOptions& options) {
  const Rows rows(input, {options.axis});
  evaluator.count(5.0 * static_cast<double>(input.numel()));
  if (evaluator.offload != nullptr) {
    const Tensor result = evaluator.offload->run(
        "softmax", {argument_of("x", rows.matrix())}, dtype);
    if (result.defined()) return rows.along_axis({result, dtype});
  }
  const Tensor value =
      map_rows(rows.matrix(), [](const Row& row, std::span<double> result) {
        if (row.is_masked()) return std::fill(result.begin(), result.end(), 0);
        std::ranges::transform(
            row.powers, result.begin(),
            [inverse = 1 / row.sum](double power) { return power * inverse; });
      });
  const Precision precision = precision_for(evaluator, dtype, options);
  const auto for_row = [precision, matrix = rows.matrix()](int64_t index) {
    Row row(matrix, index);
    const double shared = row.shared_error(precision) + precision.storage_unit;
    const bool is_masked = row.is_masked();
    return [=, row = std::move(row)](int64_t i, double) {
      if (is_masked) return Budget::kZeroOrNan;
      return std::min(1.0, row.probability(i) *
                               (shared + row.own_error(i, precision))) +
             precision.min_normal + precision.storage_tiny;
    };
  };
  const double floor = precision.growth(rows.length()) + 16 * precision.unit;
  return rows.along_axis(
      {value, dtype, Budget::by_row(floor, rows.length(), for_row)});
}

Estimate log_softmax(const Evaluator& evaluator, const Tensor& input,
                     DType dtype, const SoftmaxOptions& options) {
  const Rows rows(input, {options.axis});
  evaluator.count(5.0 * static_cast<double>(input.numel()));
  const Tensor value =
      map_rows(rows.matrix(), [](const Row& row, std::span<double> result) {
        const double log_sum = std::log(row.sum);
        for (size_t i = 0; i < result.size(); ++i) {
          result[i] = row.x[i] - row.max - log_sum;
        }
      });
  const Precision precision = precision_for(evaluator, dtype, options);
  const auto for_row = [precision, matrix = rows.matrix()](int64_t index) {
    Row row(matrix, index);
    // A relative error of the sum is an absolute one of its logarithm, which is
    // itself approximated.
    const double shared = row.shared_error(precision) +
                          16 * precision.unit * std::log(row.sum) +
                          precision.storage_unit * (1 + std::log(row.sum));
    return [=, row = std::move(row)](int64_t i, double) {
      // Some kernels add the logarithm to the maximum before they subtract.
      return shared +
             2 * precision.unit * (row.magnitude(i) + std::abs(row.max));
    };
  };
  return rows.along_axis(
      {value, dtype,
       Budget::by_row(2 * precision.unit, rows.length(), for_row)});
}

}  // namespace optape
