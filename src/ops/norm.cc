#include "ops/norm.h"

#include <cmath>

#include "core/error.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "ops/offload.h"
#include "ops/rounding.h"

namespace optape {
namespace {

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
    if (axes < 1 || axes > input.rank()) {
      throw InvalidCall("{}: cannot normalise {} axes of shape {}", op, axes,
                        to_string(input.shape()));
    }
    length = element_count(slice(input.shape(), -axes, input.rank()));
    statistics_shape =
        concatenate(slice(input.shape(), 0, -axes), Shape(axes, 1));
    const int64_t count = element_count(statistics_shape);
    rows = input.to(DType::kF64).reshape({count, length});
    weights = parameter(op, "weight", weight, 1);
    biases = parameter(op, "bias", bias, 0);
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
  Tensor parameter(std::string_view op, std::string_view name,
                   const Tensor& given, double neutral) const {
    if (!given.defined()) return Tensor::full(DType::kF64, {length}, neutral);
    if (given.numel() != length) {
      throw InvalidCall("{}: {} has {} elements, a row of the input has {}", op,
                        name, given.numel(), length);
    }
    return given.to(DType::kF64);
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
  const Moments m("layer_norm", input, axes, weight, bias, eps, true);
  evaluator.count(8.0 * static_cast<double>(input.numel()));
  const Precision precision(evaluator, input.dtype());
  const Accumulation adder(evaluator, input.dtype(),
                           Accumulation::Unit::kAdder);
  const double relative = scale_error(precision, m.length);
  const auto mean_error = [=](int64_t row, double) {
    const double sum = adder.budget({m.length, Run::of(m.x(row))});
    return sum < 0 || m.overflows(row, precision)
               ? Budget::kUndecided
               : sum / static_cast<double>(m.length);
  };
  const auto deviation_error = [=](int64_t row, double enough) {
    const double shift = mean_error(row, enough);
    return shift < 0 ? shift : m.scale(row) * (relative + m.scale(row) * shift);
  };
  const auto for_row = [=](int64_t row) {
    return [&m, &precision, relative, row,
            shift = mean_error(row, Budget::kInFull)](int64_t i, double) {
      if (shift < 0) return shift;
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
  return {{output_of(evaluator, "layer_norm", m, input, weight, bias, eps),
           dtype, Budget::by_row(2 * precision.unit, m.length, for_row)},
          statistic(m.means, dtype, Budget::by_element(0, mean_error)),
          statistic(m.inverse_deviations, dtype,
                    Budget::by_element(relative, deviation_error))};
}

Normalized rms_norm(const Evaluator& evaluator, const Tensor& input,
                    int64_t axes, const Tensor& weight, double eps) {
  const Moments m("rms_norm", input, axes, weight, {}, eps, false);
  evaluator.count(4.0 * static_cast<double>(input.numel()));
  const DType dtype = input.dtype();
  const Precision precision(evaluator, dtype);
  const double of_scale = scale_error(precision, m.length);
  // Many kernels store the normalised value before they apply the weight.
  const double relative = of_scale + precision.storage_unit;
  const auto output_error = [=](int64_t position, double) {
    if (m.overflows(position / m.length, precision)) return Budget::kUndecided;
    return relative * std::abs(m.output.data<double>()[position]) +
           (precision.storage_tiny + precision.tiny) *
               std::abs(m.weight_at(position % m.length)) +
           precision.tiny;
  };
  const auto deviation_error = [=](int64_t row, double) {
    return m.overflows(row, precision) ? Budget::kUndecided
                                       : of_scale * m.scale(row);
  };
  Estimate output{output_of(evaluator, "rms_norm", m, input, weight, {}, eps),
                  dtype, Budget::by_element(relative, output_error)};
  if (is_narrow_float(dtype)) output.bias_drift = 0;
  return {output, statistic(m.means, dtype, {}),
          statistic(m.inverse_deviations, dtype,
                    Budget::by_element(of_scale, deviation_error))};
}

Normalized rms_norm_of_sum(const Evaluator& evaluator, const Estimate& sum,
                           const Tensor& weight, double eps) {
  const bool is_narrow = is_narrow_float(sum.dtype);
  Normalized result =
      rms_norm(evaluator, sum.value.to(is_narrow ? DType::kF32 : sum.dtype), 1,
               weight, eps);
  if (!is_narrow) return result;
  const auto allow = [&](Estimate& estimate, double roundings) {
    estimate.budget.compute =
        [unrounded = estimate, more = roundings * unit_roundoff(sum.dtype)](
            Positions positions, std::span<double> budgets) {
          unrounded.budget.compute(positions, budgets);
          for (size_t i = 0; i < positions.size(); ++i) {
            if (budgets[i] >= 0)
              budgets[i] += more * std::abs(unrounded.value.at(positions[i]));
          }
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
