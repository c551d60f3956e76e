#include "ops/elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "kernels/parallel.h"
#include "ops/functions.h"
#include "ops/offload.h"
#include "ops/rounding.h"

namespace optape {
namespace {

constexpr int64_t kBlock = 512;

template <typename T, typename Loop>
Tensor apply(const std::vector<Tensor>& inputs, DType wide, Loop loop) {
  Tensor result = Tensor::empty(wide, inputs[0].shape());
  parallel_for(result.numel(), grain_for(1), [&](int64_t begin, int64_t end) {
    std::array<std::array<T, kBlock>, 3> blocks;
    const auto block = [&](size_t i) {
      return blocks[std::min(i, inputs.size() - 1)].data();
    };
    for (; begin < end; begin += kBlock) {
      const int64_t count = std::min(kBlock, end - begin);
      for (size_t i = 0; i < inputs.size(); ++i) {
        inputs[i].read(begin, count, wide, block(i));
      }
      loop(count, block(0), block(1), block(2), result.data<T>() + begin);
    }
  });
  return result;
}

Tensor apply_to_integers(const Function& function,
                         const std::vector<Tensor>& inputs) {
  return apply<int64_t>(inputs, DType::kI64,
                        [&](int64_t count, const int64_t* x, const int64_t* y,
                            const int64_t* z, int64_t* result) {
                          for (int64_t i = 0; i < count; ++i) {
                            result[i] = function.integer(x[i], y[i], z[i]);
                          }
                        });
}

// The budget of one step: its own rounding, and the inputs' budgets as the
// function stretches them.
struct StepBudget {
  const Function* function;
  Precision precision;
  bool flushes;
  std::vector<Estimate> inputs;
  std::vector<Tensor> expanded;

  using Point = std::array<double, 3>;

  double value(const Point& point) const {
    return function->real(point[0], point[1], point[2]);
  }

  Point point_at(int64_t position) const {
    Point point{};
    for (size_t i = 0; i < expanded.size(); ++i) {
      point[i] = expanded[i].at(position);
    }
    return point;
  }

  double own(const Point& point) const {
    if (function->roundings == 0 && function->extra == nullptr) {
      return flushes ? precision.tiny : 0;
    }
    // An activation tends to 0 at -inf, where its formula is -inf * 0.
    if (function->roundings == 0 && point[0] == -INFINITY && value(point) == 0)
      return Budget::kZeroOrNan;
    const double result = value(point);
    const double extra = function->extra == nullptr
                             ? 0
                             : function->extra(point[0], point[1], result);
    return precision.unit * (function->roundings * std::abs(result) +
                             (std::isfinite(extra) ? extra : 0)) +
           (function->is_approximated() ? precision.min_normal
                                        : precision.tiny);
  }

  bool overflows(size_t input, double number) const {
    return !inputs[input].budget.is_exact() && std::isfinite(number) &&
           std::abs(number) > precision.max;
  }

  double stretched(Point point, size_t input, double budget) const {
    const double center = point[input];
    if (budget < 0) return Budget::kUndecided;
    if (flushes && std::abs(center) < precision.min_normal) {
      budget = std::max(budget, std::abs(center));
    }
    if (!(budget > 0) || !std::isfinite(center)) return 0;
    if (std::isinf(budget)) return Budget::kUndecided;
    const double result = value(point);
    double widest = 0;
    // Zero is where these functions turn, jump or leave their domain.
    const double turn = std::abs(center) <= budget ? 0 : center;
    for (const double moved : {center - budget, center + budget, turn}) {
      point[input] = moved;
      const double other = value(point);
      if (std::isinf(other) && other != result) return Budget::kUndecided;
      widest = std::max(widest, std::abs(other - result));
    }
    return widest;
  }

  void operator()(Positions positions, std::span<double> budgets) const {
    std::vector<size_t> slots;
    Shape short_of_enough;
    for (size_t i = 0; i < positions.size(); ++i) {
      const double enough = budgets[i];
      budgets[i] = own(point_at(positions[i]));
      if (budgets[i] >= enough && std::isfinite(enough)) continue;
      slots.push_back(i);
      short_of_enough.push_back(positions[i]);
    }
    for (size_t input = 0; input < inputs.size(); ++input) {
      if (inputs[input].budget.is_exact() && !flushes) continue;
      const std::vector<double> carried = broadcast_budgets(
          inputs[input], expanded[0].shape(), short_of_enough);
      for (size_t i = 0; i < slots.size(); ++i) {
        double& budget = budgets[slots[i]];
        if (budget == Budget::kUnspecified ||
            carried[i] == Budget::kUnspecified) {
          budget = Budget::kUnspecified;
          continue;
        }
        const Point point = point_at(short_of_enough[i]);
        const double more = overflows(input, point[input])
                                ? Budget::kUndecided
                                : stretched(point, input, carried[i]);
        if (more != 0)
          budget = budget < 0 || more < 0 ? Budget::kUndecided : budget + more;
      }
    }
  }

  // What the step gives for each choice among the results of its inputs.
  Alternatives operator()(int64_t position) const {
    using Choice = std::array<Alternative, 3>;
    std::vector<Choice> choices(1);
    for (size_t input = 0; input < inputs.size(); ++input) {
      Alternatives results =
          inputs[input].results_at(position_map(inputs[input].shape())
                                       .expand(expanded[0].shape())
                                       .offset_of(position));
      if (!results.empty() && overflows(input, results[0].value))
        results.push_back(
            Alternative::by_overflow(results[0].value * INFINITY));
      std::vector<Choice> longer;
      for (Choice choice : choices) {
        for (const Alternative& result : results) {
          choice[input] = result;
          longer.push_back(choice);
        }
      }
      choices = std::move(longer);
    }
    Alternatives all;
    for (const Choice& choice : choices) {
      const Point point = {choice[0].value, choice[1].value, choice[2].value};
      Alternative result{value(point), own(point)};
      const bool may_be_nan = result.budget == Budget::kZeroOrNan;
      if (may_be_nan) result.budget = 0;
      for (size_t input = 0; input < inputs.size(); ++input) {
        const double more = stretched(point, input, choice[input].budget);
        if (more < 0) return {};
        result.budget += more;
        result.standing = std::max(result.standing, choice[input].standing);
      }
      all.push_back(result);
      if (may_be_nan) all.push_back({NAN, 0, result.standing});
    }
    return all;
  }
};

// Numbers and intermediates are held in f64 here, and a kernel's are not.
Tensor apply_elsewhere(Offload& offload, std::string_view name,
                       const std::vector<Estimate>& inputs, const Shape& shape,
                       DType dtype) {
  Arguments arguments;
  for (const Estimate& input : inputs) {
    const DType own = input.value.dtype();
    const bool is_taken = own == dtype || own == DType::kBool ||
                          (dtype != DType::kF64 && is_float(own) &&
                           (size_of(own) == 2 || size_of(own) == 4));
    const Tensor taken =
        is_taken ? input.value
                 : input.value.to(dtype == DType::kF64 ? dtype : DType::kF32);
    arguments.push_back(
        argument_of({"xyz"[arguments.size()]}, taken.expand(shape)));
  }
  return offload.run(std::string(name), std::move(arguments), dtype);
}

bool holds_every_value(DType wide, DType narrow) {
  if (wide == narrow || narrow == DType::kBool) return true;
  const DTypeInfo& type = info(wide);
  if (is_integral(narrow)) return 8 * size_of(narrow) <= type.fraction_bits + 1;
  return info(narrow).fraction_bits <= type.fraction_bits &&
         info(narrow).max <= type.max;
}

Estimate truncate(const Estimate& input, DType dtype) {
  const int bits = 8 * static_cast<int>(size_of(dtype));
  const double lowest = is_unsigned(dtype) ? 0 : -std::ldexp(1.0, bits - 1);
  const double end = lowest + std::ldexp(1.0, bits);
  const auto budget = [input, lowest, end](int64_t position, double) {
    const double value = input.value.at(position);
    const double whole = std::trunc(value);
    const double slack = input.budget.at(position);
    if (slack < 0) return Budget::kUndecided;
    if (!(whole >= lowest && whole < end)) return Budget::kUnspecified;
    return std::max(std::trunc(value + slack) - whole,
                    whole - std::trunc(value - slack));
  };
  return {input.value.to(dtype), dtype, Budget::by_element(0, budget)};
}

// Puts a mark in the place of the budget wherever the condition holds.
Estimate marked_where(const Tensor& condition, Estimate estimate, double mark) {
  if (!estimate.value.defined() || estimate.budget.is_exact()) return estimate;
  estimate.budget.compute = [inner = estimate.budget.compute, mark,
                             where = condition.expand(estimate.shape())](
                                Positions positions,
                                std::span<double> budgets) {
    inner(positions, budgets);
    for (size_t i = 0; i < positions.size(); ++i) {
      if (where.at(positions[i]) != 0) budgets[i] = mark;
    }
  };
  return estimate;
}

}  // namespace

Estimate elementwise(const Evaluator& evaluator, std::string_view name,
                     const std::vector<Estimate>& inputs, DType dtype) {
  const Function* function = find_function(name);
  if (function == nullptr || function->arity != std::ssize(inputs)) {
    throw InvalidCall("there is no function {} of {} inputs", name,
                      inputs.size());
  }
  Shape shape;
  bool all_integral = true;
  bool all_exact = true;
  for (const Estimate& input : inputs) {
    shape = broadcast_shapes(shape, input.shape());
    all_integral &= is_integral(input.value.dtype());
    all_exact &= input.budget.is_exact();
    if (input.value.dtype() == DType::kU64) {
      throw Unsupported("arithmetic on u64");
    }
  }
  evaluator.count(static_cast<double>(element_count(shape)));
  std::vector<Tensor> expanded;
  expanded.reserve(inputs.size());
  for (const Estimate& input : inputs) {
    expanded.push_back(input.value.expand(shape));
  }
  if (all_integral && is_integral(dtype) && function->integer != nullptr) {
    return Estimate::exact(apply_to_integers(*function, expanded).to(dtype));
  }
  if (function->real == nullptr) throw Unsupported("{} of floats", name);

  if (evaluator.offload != nullptr && is_float(dtype) && size_of(dtype) > 1 &&
      element_count(shape) > 0 && evaluator.offload->has(name))
    return {apply_elsewhere(*evaluator.offload, name, inputs, shape, dtype),
            dtype};

  Estimate result{apply<double>(expanded, DType::kF64, function->loop), dtype};
  const bool flushes = evaluator.numerics.has(Setting::kFlushSubnormals);
  if (all_exact && !flushes && !function->is_approximated() &&
      function->roundings == 0) {
    return result;
  }
  const Precision precision(evaluator, dtype);
  result.budget.relative_floor = function->roundings * precision.unit;
  const StepBudget step{function, precision, flushes, inputs,
                        std::move(expanded)};
  result.budget.compute = step;
  result.budget.alternatives = step;
  return result;
}

Estimate may_round(const Estimate& input, DType dtype) {
  if (!is_float(dtype)) {
    return is_integral(input.value.dtype()) ? cast(input, dtype) : input;
  }
  Estimate result = input;
  result.dtype = dtype;
  if (input.budget.is_exact() &&
      holds_every_value(dtype, input.value.dtype())) {
    return result;
  }
  result.budget.compute = [input, dtype](Positions positions,
                                         std::span<double> budgets) {
    if (!input.budget.is_exact()) input.budget.compute(positions, budgets);
    for (size_t i = 0; i < positions.size(); ++i) {
      const double value = input.value.at(positions[i]);
      const double carried = input.budget.is_exact() ? 0 : budgets[i];
      const double reach = std::abs(value) + carried;
      if (carried < 0 || !std::isfinite(value)) {
        budgets[i] = carried;
      } else if (!std::isfinite(round_to(dtype, reach))) {
        budgets[i] = Budget::kUndecided;
      } else if (carried == 0) {
        budgets[i] = std::abs(round_to(dtype, value) - value);
      } else {
        budgets[i] = carried + spacing(dtype, reach) / 2;
      }
    }
  };
  result.budget.alternatives = [input, dtype](int64_t position) {
    Alternatives all;
    for (Alternative one : input.results_at(position)) {
      const double reach = std::abs(one.value) + one.budget;
      if (std::isfinite(reach)) one.budget += spacing(dtype, reach) / 2;
      all.push_back(one);
      if (std::isfinite(reach) && !std::isfinite(round_to(dtype, reach)))
        all.push_back(Alternative::by_overflow(
            round_to(dtype, std::copysign(reach, one.value))));
    }
    return all;
  };
  return result;
}

Estimate cast(const Estimate& input, DType dtype) {
  const DType from = input.value.dtype();
  if (is_complex(from) != is_complex(dtype) ||
      (is_complex(from) && from != dtype)) {
    throw Unsupported("a cast from {} to {}", name_of(from), name_of(dtype));
  }
  if (is_integral(dtype)) {
    if (is_float(from) && dtype != DType::kBool) return truncate(input, dtype);
    return Estimate::exact(from == dtype ? input.value : input.value.to(dtype));
  }
  // Conversions to the narrow floats go by way of f32, and so round twice.
  Estimate result = is_narrow_float(dtype) && input.budget.is_exact() &&
                            !is_narrow_float(from)
                        ? may_round(input, DType::kF32)
                        : input;
  result.dtype = dtype;
  return result;
}

Estimate unspecified_where(const Tensor& condition, Estimate estimate) {
  return marked_where(condition, std::move(estimate), Budget::kUnspecified);
}

Estimate or_else_where(const Tensor& condition, const Estimate& estimate,
                       const Tensor& other) {
  Estimate result = marked_where(condition, estimate, Budget::kUndecided);
  result.budget.alternatives =
      [estimate, other,
       where = condition.expand(estimate.shape())](int64_t position) {
        Alternatives all = estimate.results_at(position);
        if (where.at(position) == 0) return all;
        if (all.empty()) all.push_back({estimate.value.at(position)});
        all.push_back({other.at(position)});
        return all;
      };
  return result;
}

}  // namespace optape
