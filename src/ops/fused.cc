#include "ops/fused.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "core/error.h"
#include "kernels/parallel.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"
#include "ops/rounding.h"

namespace optape {
namespace {

int64_t half_of(const Estimate& x) {
  if (x.value.rank() == 0 || x.value.dim(-1) % 2 != 0 || !is_float(x.dtype))
    throw InvalidCall("{}{} has no two halves of floats", name_of(x.dtype),
                      to_string(x.shape()));
  return x.value.dim(-1) / 2;
}

// The largest magnitude of each row, as a column.
Estimate row_peaks(const Estimate& x) {
  const int64_t width = x.value.dim(-1);
  const Tensor peaks =
      Tensor::empty(DType::kF64, concatenate(slice(x.shape(), 0, -1), {1}));
  parallel_for(peaks.numel(), grain_for(width),
               [&](int64_t begin, int64_t end) {
                 std::vector<double> values(width);
                 for (int64_t row = begin; row < end; ++row) {
                   x.value.read(row * width, width, DType::kF64, values.data());
                   double peak = 0;
                   for (const double value : values)
                     peak = std::max(peak, std::abs(value));
                   peaks.data<double>()[row] = peak;
                 }
               });
  if (x.budget.is_exact()) return {peaks, x.dtype};
  return {peaks, x.dtype,
          Budget::by_element(0, [x, width](int64_t row, double) {
            Shape positions(width);
            std::iota(positions.begin(), positions.end(), row * width);
            const auto [least, most] =
                std::ranges::minmax(broadcast_budgets(x, x.shape(), positions));
            return least < 0 ? Budget::kUndecided : most;
          })};
}

// The weights of one row's two sides.
struct Shares {
  Shares(double a, double b, double log_base) : peak(std::max(a, b)) {
    const double of_a = std::isinf(peak) ? 1 : std::exp((a - peak) * log_base);
    const double of_b = std::isinf(peak) ? 1 : std::exp((b - peak) * log_base);
    first = of_a / (of_a + of_b);
    second = of_b / (of_a + of_b);
    sum = peak + std::log(of_a + of_b) / log_base;
  }
  double peak;
  double first;
  double second;
  double sum;
};

class Merger {
 public:
  Merger(const Evaluator& evaluator, const Attended& a, const Attended& b,
         double base)
      : a_(a),
        b_(b),
        log_base_(std::log(base)),
        precision_(evaluator, a.output.dtype) {}

  Shares shares(int64_t row) const {
    return {a_.log_sum_exp.value.at(row), b_.log_sum_exp.value.at(row),
            log_base_};
  }

  // How far the two log-sum-exps may lie from each other's true distance.
  double shift(int64_t row) const {
    double total = 16 * precision_.unit;
    for (const Estimate* sums : {&a_.log_sum_exp, &b_.log_sum_exp}) {
      const double value = sums->value.at(row);
      if (std::isinf(value)) continue;
      const double own = sums->budget.at(row);
      if (own < 0) return own;
      total += own + 2 * precision_.unit * std::abs(value);
    }
    return std::isinf(shares(row).peak) ? Budget::kUnspecified : total;
  }

  // A whole row at once, since attention's budgets share their work.
  std::vector<double> of_outputs(int64_t row, int64_t width) const {
    const Shares weights = shares(row);
    const double shifted = shift(row);
    Shape positions(width);
    std::iota(positions.begin(), positions.end(), row * width);
    std::vector<double> totals(width, shifted);
    for (int64_t i = 0; i < width && shifted >= 0; ++i) {
      const double gap = std::abs(a_.output.value.at(positions[i]) -
                                  b_.output.value.at(positions[i]));
      totals[i] = weights.first * weights.second * gap * shifted * log_base_ +
                  precision_.tiny;
    }
    for (const auto& [side, share] :
         {std::pair{&a_.output, weights.first}, {&b_.output, weights.second}}) {
      if (share == 0 || shifted < 0) continue;
      const std::vector<double> own =
          broadcast_budgets(*side, side->shape(), positions);
      const double relative =
          16 * precision_.unit +
          (side->budget.is_exact() ? 0 : precision_.storage_unit);
      for (int64_t i = 0; i < width; ++i) {
        const double more =
            share *
            (own[i] + relative * std::abs(side->value.at(positions[i])));
        totals[i] =
            totals[i] < 0 || own[i] < 0 ? Budget::kUndecided : totals[i] + more;
      }
    }
    return totals;
  }

  // The part of that which needs no scores.
  Tensor floor() const {
    if (!a_.output.budget.floor.defined()) return {};
    Tensor floors = a_.output.budget.floor.clone();
    const int64_t width = floors.dim(-1);
    for (int64_t row = 0; row * width < floors.numel(); ++row) {
      const double share = shares(row).first;
      for (double& floor :
           std::span(floors.data<double>() + row * width, width))
        floor *= share;
    }
    return floors;
  }

 private:
  Attended a_;
  Attended b_;
  double log_base_;
  Precision precision_;
};

template <typename T>
void blend_rows(const Merger& merger, const Tensor& a, const Tensor& b,
                const Attended& merged) {
  const Tensor& output = merged.output.value;
  const int64_t width = output.dim(-1);
  parallel_for(merged.log_sum_exp.value.numel(), grain_for(width),
               [&](int64_t begin, int64_t end) {
                 std::vector<T> other(width);
                 for (int64_t row = begin; row < end; ++row) {
                   T* values = output.data<T>() + row * width;
                   a.read(row * width, width, output.dtype(), values);
                   b.read(row * width, width, output.dtype(), other.data());
                   const Shares shares = merger.shares(row);
                   for (int64_t i = 0; i < width; ++i)
                     values[i] = static_cast<T>(shares.first) * values[i] +
                                 static_cast<T>(shares.second) * other[i];
                   merged.log_sum_exp.value.data<double>()[row] = shares.sum;
                 }
               });
}

}  // namespace

Estimate swiglu(const Evaluator& evaluator, const Estimate& x) {
  const int64_t half = half_of(x);
  const auto part = [&](int64_t start) {
    return rearranged(x, [=](const Tensor& tensor) {
      return tensor.narrow(-1, start, half);
    });
  };
  const Estimate gate = elementwise(evaluator, "silu", {part(0)}, x.dtype);
  Estimate result = elementwise(
      evaluator, "mul", {may_round(gate, x.dtype), part(half)}, x.dtype);
  if (is_narrow_float(x.dtype)) result.bias_drift = 0;
  return result;
}

Estimate rope(const Evaluator& evaluator, const Estimate& x, const Tensor& cos,
              const Tensor& sin) {
  const int64_t half = half_of(x);
  const Estimate swapped = rearranged(x, [half](const Tensor& tensor) {
    return concatenate_tensors(
        {tensor.narrow(-1, half, half), tensor.narrow(-1, 0, half)}, -1,
        tensor.dtype());
  });
  const Tensor signs = Tensor::full(DType::kF64, {2 * half}, 1);
  signs.narrow(0, 0, half).copy_from(Tensor::scalar(-1));
  const auto product = [&](const Estimate& values, const Tensor& factors) {
    return elementwise(evaluator, "mul", {values, Estimate::exact(factors)},
                       x.dtype);
  };
  const Tensor signed_sines = product(Estimate::exact(sin), signs).value;
  return elementwise(evaluator, "add",
                     {may_round(product(x, cos), x.dtype),
                      may_round(product(swapped, signed_sines), x.dtype)},
                     x.dtype);
}

Estimate to_int8(const Evaluator& evaluator, const Estimate& x) {
  const auto step = [&](std::string_view function,
                        const std::vector<Estimate>& inputs) {
    return elementwise(evaluator, function, inputs, DType::kF32);
  };
  return cast(
      step("round", {step("minimum",
                          {step("maximum", {x, number(-128)}), number(127)})}),
      DType::kI8);
}

Quantized quantize_rows(const Evaluator& evaluator, const Estimate& x) {
  const Estimate scales =
      elementwise(evaluator, "div", {row_peaks(x), number(127)}, DType::kF32);
  return {to_int8(evaluator,
                  elementwise(evaluator, "div", {x, scales}, DType::kF32)),
          scales.reshape(slice(x.shape(), 0, -1))};
}

Estimate unspecified_without_keys(const Estimate& log_sum_exp) {
  if (!log_sum_exp.value.defined()) return log_sum_exp;
  const Estimate none = Estimate::exact(Tensor::scalar(-Budget::kInFull));
  return unspecified_where(
      elementwise({}, "eq", {Estimate::exact(log_sum_exp.value), none},
                  DType::kBool)
          .value,
      log_sum_exp);
}

Attended merge_attention(const Evaluator& evaluator, const Attended& a,
                         const Attended& b, double base) {
  const Shape& shape = a.output.shape();
  const Shape rows = slice(shape, 0, -1);
  if (shape.empty() || b.output.shape() != shape ||
      a.log_sum_exp.shape() != rows || b.log_sum_exp.shape() != rows)
    throw InvalidCall(
        "outputs {} and {} with log-sum-exps {} and {} cannot be merged",
        to_string(shape), to_string(b.output.shape()),
        to_string(a.log_sum_exp.shape()), to_string(b.log_sum_exp.shape()));
  const DType dtype = a.output.dtype;
  const auto merger = std::make_shared<Merger>(evaluator, a, b, base);
  Attended merged{{Tensor::empty(evaluator.sum_type(dtype), shape), dtype},
                  {Tensor::empty(DType::kF64, rows), a.log_sum_exp.dtype}};
  (merged.output.value.dtype() == DType::kF64
       ? blend_rows<double>
       : blend_rows<float>)(*merger, a.output.value, b.output.value, merged);
  const int64_t width = shape.back();
  merged.output.budget = Budget::by_row(0, width, [merger, width](int64_t row) {
    return [budgets = merger->of_outputs(row, width)](int64_t column, double) {
      return budgets[column];
    };
  });
  merged.output.budget.floor = merger->floor();
  merged.log_sum_exp.is_statistic = true;
  merged.log_sum_exp.budget = Budget::by_element(
      0, [merger](int64_t row, double) { return merger->shift(row); });
  return merged;
}

Attended with_sinks(const Evaluator& evaluator, const Attended& attended,
                    const Tensor& sinks) {
  if (!attended.log_sum_exp.value.defined())
    throw Unsupported("sinks, with a kernel that gives no log-sum-exp");
  const Attended sink = {
      Estimate::exact(Tensor::scalar(0).expand(attended.output.shape())),
      Estimate::exact(sinks.reshape({sinks.numel(), 1})
                          .expand(attended.log_sum_exp.shape()))};
  return merge_attention(evaluator, attended, sink, std::numbers::e);
}

}  // namespace optape
