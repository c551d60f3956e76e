#include "ops/reduce.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "kernels/parallel.h"
#include "ops/coarse_sums.h"
#include "ops/elementwise.h"
#include "ops/long_sums.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// Calls `write(row, column, running sum)` along each row. Extended precision
// keeps the error of the sum itself small even against f64 kernels.
template <typename Write>
void accumulate_reals(const Tensor& rows, Write write) {
  const int64_t length = rows.dim(1);
  parallel_for(rows.dim(0), grain_for(length), [&](int64_t begin, int64_t end) {
    std::vector<double> terms(length);
    for (int64_t row = begin; row < end; ++row) {
      rows.read(row * length, length, DType::kF64, terms.data());
      long double sum = 0;
      for (int64_t i = 0; i < length; ++i) {
        write(row, i, static_cast<double>(sum += terms[i]));
      }
    }
  });
}

Tensor integer_prefix_sums(const Tensor& rows) {
  Tensor sums = rows.to(DType::kI64).clone();
  for (int64_t row = 0; row < sums.dim(0); ++row) {
    auto* start = sums.data<uint64_t>() + row * sums.dim(1);
    std::partial_sum(start, start + sums.dim(1), start);
  }
  return sums;
}

Sum row_prefix(const Tensor& rows, int64_t row, int64_t count) {
  return {count, Run::in(rows, row * rows.strides()[0], rows.strides()[1])};
}

// The terms' own budgets add up in the worst case.
double carried_by_row(const Estimate& rows, int64_t row) {
  Shape positions(rows.value.dim(1));
  std::iota(positions.begin(), positions.end(), row * rows.value.dim(1));
  double total = 0;
  for (const double budget : broadcast_budgets(rows, rows.shape(), positions)) {
    if (budget < 0) return Budget::kUndecided;
    total += budget;
  }
  return total;
}

// The budget of prefix sums that are stored in a 16-bit type at every step.
Budget budget_of_stored_sums(const Tensor& rows, const Tensor& sums,
                             DType dtype) {
  const int64_t length = rows.dim(1);
  return Budget::by_row(0, length, [=](int64_t row) {
    std::vector<double> budgets(length);
    rows.read(row * length, length, DType::kF64, budgets.data());
    NarrowAccumulator accumulator(dtype);
    double lowest = 0;
    double highest = 0;
    for (int64_t i = 0; i < length; ++i) {
      if (std::isfinite(budgets[i])) accumulator.add(budgets[i]);
      const double sum = sums.data<double>()[row * length + i];
      if (std::isfinite(sum)) {
        lowest = std::min(lowest, sum);
        highest = std::max(highest, sum);
      }
      // A parallel scan stores sums of stretches, and none exceeds the swing.
      budgets[i] = highest - lowest > info(dtype).max ? Budget::kUndecided
                                                      : accumulator.error();
    }
    return [budgets = std::move(budgets)](int64_t i, double) {
      return budgets[i];
    };
  });
}

}  // namespace

Rows::Rows(const Tensor& tensor, Shape axes)
    : shape_(tensor.shape()), axes_(std::move(axes)) {
  for (int64_t& axis : axes_) axis = normalize_axis(axis, tensor.rank());
  Shape kept;
  Shape reduced;
  int64_t rows = 1;
  int64_t length = 1;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const bool reduces = axes_.empty() || std::ranges::count(axes_, axis) != 0;
    (reduces ? reduced : kept).push_back(axis);
    (reduces ? length : rows) *= shape_[axis];
  }
  axes_ = reduced;
  matrix_ = tensor.permute(concatenate(kept, reduced)).reshape({rows, length});
}

Shape Rows::reduced_shape(bool keep_axes) const {
  Shape shape;
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
    if (std::ranges::count(axes_, axis) == 0) {
      shape.push_back(shape_[axis]);
    } else if (keep_axes) {
      shape.push_back(1);
    }
  }
  return shape;
}

Estimate Rows::along_axis(const Estimate& result) const {
  if (shape_.empty()) return result.reshape({});
  return result
      .reshape(concatenate(reduced_shape(false), {result.value.dim(1)}))
      .move_axis(-1, axes_.at(0));
}

Estimate sum_rows(const Evaluator& evaluator, const Estimate& rows,
                  DType dtype) {
  const int64_t length = rows.value.dim(1);
  const Shape column = {rows.value.dim(0), 1};
  evaluator.count(static_cast<double>(rows.value.numel()));
  if (rows.value.numel() == 0)
    return Estimate::exact(Tensor::full(dtype, {}, 0).expand(column));
  if (is_integral(dtype)) {
    return Estimate::exact(
        integer_prefix_sums(rows.value).narrow(1, length - 1, 1).to(dtype));
  }
  if (is_long(rows.value) && rows.budget.is_exact())
    return sum_long_rows(evaluator, rows.value, Term::kPlain, dtype);
  const Tensor sums = Tensor::empty(DType::kF64, column);
  accumulate_reals(rows.value, [&](int64_t row, int64_t, double sum) {
    sums.data<double>()[row] = sum;
  });
  const Accumulation adder(evaluator, dtype);
  const auto budget = [rows, adder, length](int64_t row, double enough) {
    const double own =
        adder.budget(row_prefix(rows.value, row, length), enough);
    if (own < 0 || own >= enough || rows.budget.is_exact()) return own;
    const double carried = carried_by_row(rows, row);
    return carried < 0 ? carried : own + carried;
  };
  Estimate result{sums, dtype,
                  Budget::by_element(adder.relative_floor(length), budget)};
  result.budget.alternatives = [rows, adder, sums, length](int64_t row) {
    double carried = 0;
    for (int64_t i = 0; i < length && !rows.budget.is_exact(); ++i) {
      const Alternatives results = rows.results_at(row * length + i);
      if (results.size() != 1) return Alternatives();
      carried += results[0].budget;
    }
    return adder.alternatives(row_prefix(rows.value, row, length), sums.at(row),
                              DType::kF64, carried);
  };
  return result;
}

Estimate mean_rows(const Evaluator& evaluator, const Estimate& rows,
                   DType dtype) {
  const auto length = static_cast<double>(rows.value.dim(1));
  return elementwise(evaluator, "div",
                     {sum_rows(evaluator, rows, dtype), number(length)}, dtype);
}

Estimate variance_rows(const Evaluator& evaluator, const Tensor& rows,
                       double correction, DType dtype) {
  const auto step = [&](std::string_view function,
                        const std::vector<Estimate>& inputs) {
    return elementwise(evaluator, function, inputs, dtype);
  };
  const Estimate x = Estimate::exact(rows);
  const Estimate means = mean_rows(evaluator, x, dtype);
  const double freedom =
      std::max(0.0, static_cast<double>(rows.dim(1)) - correction);
  if (is_long(rows)) {
    return step("div",
                {sum_long_rows(evaluator, rows, Term::kSquare, dtype, &means),
                 number(freedom)});
  }
  const Estimate deviations = step("sub", {x, means});
  return step("div", {sum_rows(evaluator, step("square", {deviations}), dtype),
                      number(freedom)});
}

Estimate cumulative_sum_rows(const Evaluator& evaluator, const Tensor& rows,
                             DType dtype, bool stores_sums) {
  if (rows.numel() == 0) return Estimate::exact(rows.to(dtype));
  if (is_integral(dtype)) {
    return Estimate::exact(integer_prefix_sums(rows).to(dtype));
  }
  const int64_t length = rows.dim(1);
  const Tensor sums = Tensor::empty(DType::kF64, rows.shape());
  accumulate_reals(rows, [&](int64_t row, int64_t column, double sum) {
    sums.data<double>()[row * length + column] = sum;
  });
  if (stores_sums && size_of(dtype) == 2)
    return {sums, dtype, budget_of_stored_sums(rows, sums, dtype)};
  const Accumulation adder(evaluator, dtype);
  const auto prefix = [rows, length](int64_t position) {
    return row_prefix(rows, position / length, position % length + 1);
  };
  const auto budget = [=](int64_t position, double enough) {
    const double floor = adder.relative_floor(position % length + 1) *
                         std::abs(sums.data<double>()[position]);
    if (floor >= enough && std::isfinite(enough)) return floor;
    return adder.budget(prefix(position), enough);
  };
  Estimate result{sums, dtype,
                  Budget::by_element(adder.relative_floor(1), budget)};
  result.budget.alternatives = [=](int64_t position) {
    return adder.alternatives(prefix(position), sums.at(position));
  };
  return result;
}

}  // namespace optape
