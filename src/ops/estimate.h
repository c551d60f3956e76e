#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "core/numerics.h"
#include "core/tensor.h"
#include "kernels/schedule.h"

namespace optape {

class Offload;

// The stretch of an operand's axis that shares one scale or zero point.
struct BlockSize {
  int64_t size = 0;  // 0 for all of the axis, however long.
  int64_t axis = 0;  // The length of that.
};

// The sizes are in the order of the op's dimensions, and then its minor ones.
struct OpSizes {
  std::string_view op;
  Shape sizes;
  bool has_addend = false;
  std::vector<BlockSize> blocks = {};

  // A kernel is built for its blocks, so a variant of a call has to keep them.
  bool has_blocks_of(const OpSizes& original) const;
};

// How core ops are evaluated.
struct Evaluator {
  enum class Mode : uint8_t {
    kOracle,     // In float64, with the budget.
    kHardBound,  // The same, with the classical worst case for sums.
    kFast,       // As a kernel would. Nobody asks for the budget.
  };

  Mode mode = Mode::kOracle;
  Numerics numerics;
  Offload* offload = nullptr;  // With kFast only.
  Schedule schedule = {};
  double* operations = nullptr;  // Where each op adds its arithmetic, if set.
  // Told the sizes of each product and each attention, before it is computed.
  std::function<void(const OpSizes&)> on_sizes = nullptr;
  bool has_shuffled_terms = false;  // Those of products lie in random order.

  void count(double amount) const {
    if (operations != nullptr) *operations += amount;
  }

  // The type in which products of `input` are summed.
  DType sum_type(DType input) const {
    return mode == Mode::kFast && is_float(input) && input != DType::kF64
               ? DType::kF32
               : DType::kF64;
  }
};

using Positions = std::span<const int64_t>;

// One of the results that correct kernels give, where they disagree by more
// than rounding.
struct Alternative {
  // What it means for an output to be this one.
  enum class Standing : uint8_t {
    kRight,
    kUnspecified,  // Nobody can rely on the element, as on a padding row.
    kOverflow,     // Legal, but it says nothing of the kernel's arithmetic.
  };

  double value = 0;
  double budget = 0;
  Standing standing = Standing::kRight;

  static Alternative by_overflow(double value, double budget = 0) {
    return {value, budget, Standing::kOverflow};
  }
};
using Alternatives = std::vector<Alternative>;

// How far rounding may move each element before it is stored. A budget can
// cost many times its value, so it comes in steps: floors that clear most
// elements of a correct output, and `compute` for the rest.
struct Budget {
  // In place of a budget: correct kernels disagree here. The element must be
  // one of its `alternatives`, and if it has none it cannot be checked.
  static constexpr double kUndecided = -1;
  // In place of a budget: the element may be 0 or NaN, and nothing else.
  static constexpr double kZeroOrNan = -2;
  // In place of a budget: the operator promises no value, so any is right.
  static constexpr double kUnspecified = -3;
  static constexpr double kInFull = std::numeric_limits<double>::infinity();

  double relative_floor = 0;  // Each budget is at least this times |value|.
  Tensor floor = {};          // And at least this, if defined: contiguous f64.

  // On entry each slot holds an amount that would be enough for the caller; on
  // return, the budget, or a lower bound on it that reaches that amount. Quick
  // when positions ascend. Thread-safe. Empty for a value that is exact.
  std::function<void(Positions, std::span<double>)> compute = nullptr;

  // Lists every legal result of an element that has no useful budget, or
  // nothing if they are not known. It may keep what a row's elements share, so
  // each thread calls a copy of its own.
  std::function<Alternatives(int64_t position)> alternatives = nullptr;

  double absolute_floor = 0;  // In place of `floor`, one number for all.

  // Builds `compute` from a function of (position, enough).
  template <typename Function>
  static Budget by_element(double relative_floor, Function function) {
    return {relative_floor,
            {},
            [function](Positions positions, std::span<double> budgets) {
              for (size_t i = 0; i < positions.size(); ++i) {
                budgets[i] = function(positions[i], budgets[i]);
              }
            }};
  }

  // Builds `compute` from `for_row(row)`, which does the work that a row of
  // `length` elements shares and returns a function of (column, enough).
  template <typename Function>
  static Budget by_row(double relative_floor, int64_t length,
                       Function for_row) {
    return {relative_floor,
            {},
            [length, for_row](Positions positions, std::span<double> budgets) {
              for (size_t i = 0; i < positions.size();) {
                const int64_t row = positions[i] / length;
                const auto for_column = for_row(row);
                for (; i < positions.size() && positions[i] / length == row;
                     ++i) {
                  budgets[i] = for_column(positions[i] % length, budgets[i]);
                }
              }
            }};
  }

  bool is_exact() const { return !compute; }
  double at(int64_t position, double enough = kInFull) const;
  Alternatives alternatives_at(int64_t position) const {
    return alternatives ? alternatives(position) : Alternatives();
  }
};

// A tensor on its way through core ops: the true value, and the budget of a
// kernel that computes it.
struct Estimate {
  // Undefined for an output whose content is unspecified, such as a workspace.
  Tensor value;
  DType dtype = DType::kF64;  // The type that a kernel would store it in.
  Budget budget = {};

  // Set where rounding toward zero would hide within the budget, and the judge
  // should look for that bias: the relative drift that a correct sum may have.
  std::optional<double> bias_drift = std::nullopt;
  // A by-product such as a mean. Back ends differ in its float type, and it may
  // be too near zero to check without that weakening the call's verdict.
  bool is_statistic = false;
  // It may be too near zero to check without that weakening the call's verdict,
  // as the gradient of a bias before a norm is.
  bool is_minor = false;
  // Describes an error that is within the budget at every element, but that too
  // many of them share for it to be rounding. Empty if there is none.
  std::function<std::string(const Tensor& actual)> shared_error = nullptr;
  // Where back ends pad this output: cuts one down to the shape of `value`.
  std::function<Tensor(const Tensor&)> defined_part = nullptr;
  // Where this output is bytes that hold codes: the type to read them as.
  std::optional<DType> format = std::nullopt;

  // Of a function: the argument that it is written to, unless it is returned.
  std::string written = {};

  static Estimate exact(const Tensor& tensor) {
    return {tensor, tensor.dtype()};
  }

  const Shape& shape() const { return value.shape(); }
  bool must_be_decided() const { return !is_statistic && !is_minor; }
  Estimate reshape(Shape shape) const;
  Estimate move_axis(int64_t from, int64_t to) const;
  // Every legal result of an element: its value alone if it has a budget, and
  // nothing if they are not known.
  Alternatives results_at(int64_t position) const;
};

// The elements of these, one after another. Any that remain are unspecified.
Estimate end_to_end(const std::vector<Estimate>& parts, const Shape& shape,
                    DType dtype);

// A view whose offsets are the row-major positions of a tensor of this shape.
Tensor position_map(const Shape& shape);

// The budgets of `estimate` at positions of a shape that it broadcasts to.
std::vector<double> broadcast_budgets(const Estimate& estimate,
                                      const Shape& shape, Positions positions);

}  // namespace optape
