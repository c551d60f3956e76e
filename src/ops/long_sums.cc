#include "ops/long_sums.h"

#include <algorithm>
#include <cmath>

#include "kernels/parallel.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// One running f32 sum of a million terms can lose several percent, and a budget
// that allowed for it would check nothing. So a kernel has to split a long sum
// into runs of about this length, as any that uses threads or a tree does.
constexpr int64_t kLongestRun = 1 << 16;

struct Totals {
  long double sum = 0;
  double absolute = 0;
  double squares = 0;
};

Totals total_of_run(std::span<const double> elements, Term term,
                    double center) {
  Totals totals;
  for (const double element : elements) {
    const double x = element - center;
    const double value = term == Term::kSquare     ? x * x
                         : term == Term::kAbsolute ? std::abs(x)
                                                   : x;
    totals.sum += value;
    totals.absolute += std::abs(value);
    totals.squares += value * value;
  }
  return totals;
}

}  // namespace

Estimate sum_long_rows(const Evaluator& evaluator, const Tensor& rows,
                       Term term, DType dtype, const Estimate* centers) {
  const int64_t length = rows.dim(1);
  const Precision precision(evaluator, dtype);
  const double growth =
      precision.growth(precision.is_hard_bound ? length : kLongestRun);
  const Tensor sums = Tensor::empty(DType::kF64, {rows.dim(0), 1});
  std::vector<double> budgets;
  std::vector<Totals> runs((length + kLongestRun - 1) / kLongestRun);
  for (int64_t row = 0; row < rows.dim(0); ++row) {
    const double center = centers != nullptr ? centers->value.at(row) : 0;
    parallel_for(length, kLongestRun, [&](int64_t begin, int64_t end) {
      std::vector<double> elements(end - begin);
      rows.read(row * length + begin, end - begin, DType::kF64,
                elements.data());
      runs[begin / kLongestRun] = total_of_run(elements, term, center);
    });
    Totals all;
    double reach = 0;  // The sum of the runs' sizes bounds each running sum.
    for (const Totals& run : runs) {
      all = {all.sum + run.sum, all.absolute + run.absolute,
             all.squares + run.squares};
      reach += std::abs(static_cast<double>(run.sum));
    }
    sums.data<double>()[row] = static_cast<double>(all.sum);
    // A centre that is off by e adds length * e^2 to a sum of squares.
    const double off = centers != nullptr ? centers->budget.at(row) : 0;
    const double budget =
        (precision.is_hard_bound
             ? growth * all.absolute
             : growth * std::abs(sums.at(row)) +
                   precision.unit * (2 * std::sqrt(kLongestRun) * reach +
                                     4 * std::sqrt(static_cast<double>(length) *
                                                   all.squares))) +
        static_cast<double>(length) * (precision.tiny + off * off);
    const bool may_overflow =
        all.absolute > precision.max && std::isfinite(sums.data<double>()[row]);
    budgets.push_back(may_overflow || off < 0 ? Budget::kUndecided : budget);
  }
  return {sums, dtype,
          Budget::by_element(0, [budgets](int64_t row, double /*enough*/) {
            return budgets[row];
          })};
}

}  // namespace optape
