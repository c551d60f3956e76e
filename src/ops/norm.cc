#include "ops/norm.h"

#include <cmath>

#include "core/error.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "ops/offload.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// Throws InvalidCall where the arguments do not fit together.
int64_t row_length(std::string_view op, const Tensor& input, int64_t axes,
                   const Tensor& weight, const Tensor& bias) {
  if (axes < 1 || axes > input.rank()) {
    throw InvalidCall("{}: cannot normalise {} axes of shape {}", op, axes,
                      to_string(input.shape()));
  }
  const int64_t length =
      element_count(slice(input.shape(), -axes, input.rank()));
  for (const auto& [name, given] :
       {std::pair{"weight", &weight}, {"bias", &bias}}) {
    if (given->defined() && given->numel() != length) {
      throw InvalidCall("{}: {} has {} elements, a row of the input has {}", op,
                        name, given->numel(), length);
    }
  }
  return length;
}

Shape statistics_shape_of(const Tensor& input, int64_t axes) {
  return concatenate(slice(input.shape(), 0, -axes), Shape(axes, 1));
}

// The values of either norm; RMS norm is layer norm about a mean of 0.
struct Moments {
  int64_t length;
  Shape statistics_shape;
  Tensor rows;  // f64, like the rest.
  Tensor weights;
  Tensor biases;
  Tensor means;
  Tensor inverse_deviations;
  Tensor squares;  // Each row's sum of squared deviations.
  Tensor output;

  Moments(std::string_view op, const Tensor& input, int64_t axes,
          const Tensor& weight, const Tensor& bias, double eps, bool centers) {
    length = row_length(op, input, axes, weight, bias);
    statistics_shape = statistics_shape_of(input, axes);
    const int64_t count = element_count(statistics_shape);
    rows = input.to(DType::kF64).reshape({count, length});
    weights = parameter(weight, 1);
    biases = parameter(bias, 0);
    means = Tensor::empty(DType::kF64, statistics_shape);
    inverse_deviations = Tensor::empty(DType::kF64, statistics_shape);
    squares = Tensor::empty(DType::kF64, statistics_shape);
    output = Tensor::empty(DType::kF64, input.shape());
    parallel_for(count, grain_for(length), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) normalize(row, eps, centers);
    });
  }

  const double* x(int64_t row) const {
    return rows.data<double>() + row * length;
  }
  double mean(int64_t row) const { return means.data<double>()[row]; }
  double scale(int64_t row) const {
    return inverse_deviations.data<double>()[row];
  }
  double weight_at(int64_t i) const { return weights.data<double>()[i]; }
  double bias_at(int64_t i) const { return biases.data<double>()[i]; }
  bool overflows(int64_t row, const Precision& precision) const {
    const double sum = squares.data<double>()[row];
    return std::isfinite(sum) && sum > precision.max;
  }

 private:
  Tensor parameter(const Tensor& given, double neutral) const {
    return given.defined() ? given.to(DType::kF64)
                           : Tensor::full(DType::kF64, {length}, neutral);
  }

  void normalize(int64_t row, double eps, bool centers) const {
    const std::span values(x(row), length);
    const auto n = static_cast<double>(length);
    const double center = centers ? sum_of_row(values) / n : 0;
    const double sum = sum_of_squares(values, center);
    const double inverse = 1 / std::sqrt(sum / n + eps);
    means.data<double>()[row] = center;
    squares.data<double>()[row] = sum;
    inverse_deviations.data<double>()[row] = inverse;
    normalize_row(values, center, inverse, weights.data<double>(),
                  biases.data<double>(), output.data<double>() + row * length);
  }
};

Estimate statistic(const Tensor& value, DType data, Budget budget) {
  Estimate result{value, data == DType::kF64 ? data : DType::kF32,
                  std::move(budget)};
  result.is_statistic = true;
  return result;
}

// An empty input may have an axis that is far too long to walk. Rows of no
// elements have no statistics, and kernels write what they like for them.
Normalized without_elements(std::string_view op, const Tensor& input,
                            int64_t axes, const Tensor& weight,
                            const Tensor& bias) {
  row_length(op, input, axes, weight, bias);
  const Estimate any =
      statistic(Tensor::scalar(NAN).expand(statistics_shape_of(input, axes)),
                input.dtype(), Budget::by_element(0, [](int64_t, double) {
                  return Budget::kUnspecified;
                }));
  return {Estimate::exact(input), any, any};
}

// In a row whose sums overflow, a kernel's inverse deviation becomes 0 or NaN.
// An element is then its true value, NaN, or its column's entry in `collapsed`.
// Without `collapsed` it is a mean, and may be infinite.
Estimate unless_row_overflows(const Estimate& estimate, int64_t length,
                              const std::function<bool(int64_t)>& overflows,
                              const Tensor& collapsed) {
  Estimate result = estimate;
  result.budget.compute = [=, inner = estimate.budget.compute](
                              Positions positions, std::span<double> budgets) {
    inner(positions, budgets);
    for (size_t i = 0; i < positions.size();) {
      const int64_t row = positions[i] / length;
      const bool is_undecided = overflows(row);
      for (; i < positions.size() && positions[i] / length == row; ++i) {
        if (is_undecided) budgets[i] = Budget::kUndecided;
      }
    }
  };
  result.budget.alternatives = [=](int64_t position) -> Alternatives {
    if (!overflows(position / length)) return {};
    const Alternative exact{estimate.value.at(position),
                            estimate.budget.at(position)};
    if (!collapsed.defined()) return overflow_alternatives(exact, 1, 1, 0);
    return {exact, Alternative::by_overflow(NAN),
            Alternative::by_overflow(collapsed.at(position % length))};
  };
  return result;
}

// The output by another back end, where that has the op; else our own.
Tensor output_of(const Evaluator& evaluator, const std::string& op,
                 const Moments& m, const Tensor& input, const Tensor& weight,
                 const Tensor& bias, double eps) {
  if (evaluator.offload == nullptr) return m.output;
  Arguments arguments = {argument_of("x", input.reshape(m.rows.shape()))};
  if (weight.defined())
    arguments.push_back(argument_of("weight", weight.reshape({m.length})));
  if (bias.defined())
    arguments.push_back(argument_of("bias", bias.reshape({m.length})));
  arguments.push_back({"eps", {eps}});
  const Tensor result =
      evaluator.offload->run(op, std::move(arguments), input.dtype());
  return result.defined() ? result.reshape(input.shape()) : m.output;
}

// The square root halves the error of the sum of squares.
double scale_error(const Precision& precision, int64_t length) {
  return precision.growth(length) / 2 + 16 * precision.unit;
}

}  // namespace

Normalized layer_norm(const Evaluator& evaluator, const Tensor& input,
                      int64_t axes, const Tensor& weight, const Tensor& bias,
                      double eps) {
  if (input.numel() == 0)
    return without_elements("layer_norm", input, axes, weight, bias);
  const Moments m("layer_norm", input, axes, weight, bias, eps, true);
  evaluator.count(8.0 * static_cast<double>(input.numel()));
  const Precision precision(evaluator, input.dtype());
  const Accumulation adder(evaluator, input.dtype());
  const double relative = scale_error(precision, m.length);
  const auto sum_of = [=](int64_t row) {
    return Sum{m.length, Run::of(m.x(row))};
  };
  const auto n = static_cast<double>(m.length);
  // How far the mean may lie off, unless its sum overflows.
  const auto shift_of = [=](int64_t row) {
    const double sum = adder.budget(sum_of(row));
    if (sum != Budget::kUndecided) return sum / n;
    const Alternatives all = adder.alternatives(sum_of(row), m.mean(row) * n);
    return all.empty() ? Budget::kInFull : all[0].budget / n;
  };
  const auto overflows = [=](int64_t row) {
    return m.overflows(row, precision) ||
           adder.budget(sum_of(row)) == Budget::kUndecided;
  };
  const auto for_row = [=](int64_t row) {
    return [&m, &precision, relative, row, shift = shift_of(row)](int64_t i,
                                                                  double) {
      const double x = m.x(row)[i];
      const double r = m.scale(row);
      const double z = r * std::abs(x - m.mean(row));
      // A wrong mean moves each element, and the deviation too.
      return std::abs(m.weight_at(i)) *
                 (r * (shift * (1 + z) + 2 * precision.unit * std::abs(x)) +
                  z * relative) +
             2 * precision.unit * std::abs(m.bias_at(i)) + precision.tiny;
    };
  };
  const DType dtype = input.dtype();
  const Estimate output{
      output_of(evaluator, "layer_norm", m, input, weight, bias, eps), dtype,
      Budget::by_row(2 * precision.unit, m.length, for_row)};
  const Budget of_mean =
      Budget::by_element(0, [=](int64_t row, double) { return shift_of(row); });
  const Budget of_deviation =
      Budget::by_element(relative, [=](int64_t row, double) {
        return m.scale(row) * (relative + m.scale(row) * shift_of(row));
      });
  return {
      unless_row_overflows(output, m.length, overflows, m.biases),
      unless_row_overflows(statistic(m.means, dtype, of_mean), 1, overflows,
                           {}),
      unless_row_overflows(statistic(m.inverse_deviations, dtype, of_deviation),
                           1, overflows, Tensor::scalar(0))};
}

Normalized rms_norm(const Evaluator& evaluator, const Tensor& input,
                    int64_t axes, const Tensor& weight, double eps) {
  if (input.numel() == 0)
    return without_elements("rms_norm", input, axes, weight, {});
  const Moments m("rms_norm", input, axes, weight, {}, eps, false);
  evaluator.count(4.0 * static_cast<double>(input.numel()));
  const DType dtype = input.dtype();
  const Precision precision(evaluator, dtype);
  const double of_scale = scale_error(precision, m.length);
  // Many kernels store the normalised value before they apply the weight.
  const double relative = of_scale + precision.storage_unit;
  const auto output_error = [=](int64_t position, double) {
    return relative * std::abs(m.output.data<double>()[position]) +
           (precision.storage_tiny + precision.tiny) *
               std::abs(m.weight_at(position % m.length)) +
           precision.tiny;
  };
  const auto overflows = [=](int64_t row) {
    return m.overflows(row, precision);
  };
  const Budget of_deviation = Budget::by_element(
      of_scale, [=](int64_t row, double) { return of_scale * m.scale(row); });
  Estimate output{output_of(evaluator, "rms_norm", m, input, weight, {}, eps),
                  dtype, Budget::by_element(relative, output_error)};
  if (is_narrow_float(dtype)) output.bias_drift = 0;
  return {
      unless_row_overflows(output, m.length, overflows, m.biases),
      statistic(m.means, dtype, {}),
      unless_row_overflows(statistic(m.inverse_deviations, dtype, of_deviation),
                           1, overflows, Tensor::scalar(0))};
}

Normalized rms_norm_of_sum(const Evaluator& evaluator, const Estimate& sum,
                           const Tensor& weight, double eps) {
  const bool is_narrow = is_narrow_float(sum.dtype);
  Normalized result =
      rms_norm(evaluator, sum.value.to(is_narrow ? DType::kF32 : sum.dtype), 1,
               weight, eps);
  if (!is_narrow || sum.value.numel() == 0) {
    result.output.dtype = sum.dtype;
    return result;
  }
  const auto allow = [&](Estimate& estimate, double roundings) {
    const Estimate unrounded = estimate;
    const double more = roundings * unit_roundoff(sum.dtype);
    estimate.budget.compute = [unrounded, more](Positions positions,
                                                std::span<double> budgets) {
      unrounded.budget.compute(positions, budgets);
      for (size_t i = 0; i < positions.size(); ++i) {
        if (budgets[i] >= 0)
          budgets[i] += more * std::abs(unrounded.value.at(positions[i]));
      }
    };
    estimate.budget.alternatives = [unrounded, more](int64_t position) {
      Alternatives all = unrounded.budget.alternatives_at(position);
      if (!all.empty()) all[0].budget += more * std::abs(all[0].value);
      return all;
    };
  };
  // Of the sum, and of the normalised value before the weight.
  allow(result.output, 2);
  allow(result.inverse_deviation, 1);
  result.output.dtype = sum.dtype;
  result.output.bias_drift = 0;
  return result;
}

}  // namespace optape
