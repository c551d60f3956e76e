#include "ops/matmul.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "ops/offload.h"
#include "ops/quantised_matmul.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// Both operands as batches of matrices of one batch shape.
struct Operands {
  Tensor a;
  Tensor b;
  Shape batch;
  Shape result_shape;

  Operands(const Tensor& left, const Tensor& right, bool may_fold) {
    if (left.rank() == 0 || right.rank() == 0 ||
        left.dim(-1) != right.dim(right.rank() == 1 ? 0 : -2)) {
      throw InvalidCall("matmul: shapes {} and {} cannot be multiplied",
                        to_string(left.shape()), to_string(right.shape()));
    }
    a = left.rank() == 1 ? left.unsqueeze(0) : left;
    b = right.rank() == 1 ? right.unsqueeze(1) : right;
    batch = broadcast_shapes(slice(a.shape(), 0, -2), slice(b.shape(), 0, -2));
    result_shape = batch;
    if (left.rank() > 1) result_shape.push_back(m());
    if (right.rank() > 1) result_shape.push_back(n());
    if (may_fold && b.rank() == 2 && a.rank() > 2) {
      // One tall product packs `b` once.
      a = a.reshape({element_count(slice(a.shape(), 0, -1)), k()});
      batch.clear();
    }
    a = a.expand(concatenate(batch, {m(), k()}));
    b = b.expand(concatenate(batch, {k(), n()}));
  }

  int64_t m() const { return a.dim(-2); }
  int64_t k() const { return a.dim(-1); }
  int64_t n() const { return b.dim(-1); }

  Sum sum_at(int64_t position) const {
    const int64_t depth = a.shape().back();
    const int64_t width = b.shape().back();
    const int64_t row = position / width;
    const int64_t column = position - row * width;
    const bool is_single = batch.empty() || depth == 0;
    const int64_t in_a =
        is_single ? row * a.strides()[0] : a.offset_of(row * depth);
    const int64_t in_b = is_single
                             ? column * b.strides().back()
                             : b.offset_of(row / m() * depth * width + column);
    return {depth, Run::in(a, in_a, a.strides().back()),
            Run::in(b, in_b, b.strides()[b.rank() - 2])};
  }
};

// The cpu engine scales sums where it can, as kernels do. The oracle scales the
// operands, and so shares nothing with it. Returns whether it can.
bool scale_sums(const Operands& operands, const MatmulOptions& options,
                GemmOptions& kernel, std::vector<BlockSize>& sizes) {
  const Quantisation of_b = options.of_b.transposed();
  BlockGrid a("matmul: a_scale", options.of_a.scale, operands.m(), operands.k(),
              options.of_a.group_size);
  const BlockGrid b("matmul: b_scale", of_b.scale, operands.n(), operands.k(),
                    of_b.group_size);
  if (a.defined()) kernel.a_scales = {a.values, a.block_rows, a.block_columns};
  if (b.defined())
    kernel.b_scales = {b.values.move_axis(0, 1), b.block_columns, b.block_rows};
  sizes = std::move(a.sizes);
  std::ranges::copy(b.sizes, std::back_inserter(sizes));
  return !a.defined() || !b.defined() || a.block_columns == b.block_columns ||
         std::max(a.block_columns, b.block_columns) >= operands.k();
}

bool has_only_scales(Quantisation how, DType dtype) {
  return std::exchange(how.scale, {}).rank() <= 2 && !how.changes(dtype);
}

Tensor multiply(const Operands& operands, DType sum_type,
                const MatmulOptions& options, GemmOptions kernel) {
  Tensor result = Tensor::empty(sum_type, operands.result_shape);
  const Tensor matrices =
      result.reshape(concatenate(operands.batch, {operands.m(), operands.n()}));
  if (options.addend.defined()) {
    result.copy_from(options.addend);
    kernel.accumulates = true;
  }
  const auto scale = [&](auto* values) {
    for (auto& value : std::span(values, result.numel())) value *= options.beta;
  };
  if (options.addend.defined() && options.beta != 1)
    sum_type == DType::kF64 ? scale(result.data<double>())
                            : scale(result.data<float>());
  kernel.alpha = options.alpha;
  // BLAS does not read the operands at all where alpha is 0.
  const int64_t depth = options.alpha == 0 ? 0 : operands.k();
  gemm(operands.a.narrow(-1, 0, depth), operands.b.narrow(-2, 0, depth),
       matrices, kernel);
  return result;
}

Tensor scale_and_add(const Tensor& product, const MatmulOptions& options) {
  if (options.alpha == 1 && !options.addend.defined()) return product;
  Tensor result = product.to(DType::kF64);
  parallel_for(result.numel(), grain_for(8), [&](int64_t begin, int64_t end) {
    std::vector<double> addends(end - begin);
    if (options.addend.defined()) {
      options.addend.read(begin, end - begin, DType::kF64, addends.data());
    }
    double* values = result.data<double>() + begin;
    for (size_t i = 0; i < addends.size(); ++i) {
      // BLAS does not read the operands at all where alpha is 0.
      values[i] = (options.alpha == 0 ? 0 : options.alpha * values[i]) +
                  options.beta * addends[i];
    }
  });
  return result;
}

// A scale for a whole operand is part of alpha. Nothing for any other.
std::optional<MatmulOptions> without_scales(MatmulOptions options,
                                            DType dtype) {
  for (Tensor* scale : {&options.of_a.scale, &options.of_b.scale}) {
    if (!scale->defined()) continue;
    if (scale->numel() != 1 || !is_float(dtype)) return std::nullopt;
    options.alpha *= std::exchange(*scale, {}).at(0);
  }
  return options;
}

// Undefined where the other back end has no matmul.
Tensor multiply_elsewhere(Offload& offload, const Operands& operands,
                          DType dtype, const MatmulOptions& options) {
  Arguments arguments = {argument_of("a", operands.a),
                         argument_of("b", operands.b)};
  const bool fuses =
      (!options.addend.defined() ||
       (offload.takes("matmul", "addend") &&
        (options.beta == 1 || offload.takes("matmul", "beta")))) &&
      (options.alpha == 1 || offload.takes("matmul", "alpha"));
  if (fuses && options.alpha != 1)
    arguments.push_back({"alpha", {options.alpha}});
  if (fuses && options.addend.defined()) {
    arguments.push_back(argument_of(
        "addend", options.addend.reshape(concatenate(
                      operands.batch, {operands.m(), operands.n()}))));
    if (options.beta != 1) arguments.push_back({"beta", {options.beta}});
  }
  const Tensor product = offload.run("matmul", std::move(arguments), dtype);
  if (!product.defined()) return {};
  const Tensor shaped = product.reshape(operands.result_shape);
  return fuses ? shaped : scale_and_add(shaped, options);
}

double reach_of(const Tensor& tensor) {
  if (!tensor.defined()) return 0;
  if (size_of(tensor.dtype()) == 1) return 255;
  const Tensor values = tensor.to(DType::kF64);
  return largest_magnitude(
      {values.data<double>(), static_cast<size_t>(values.numel())});
}

void require_exact_in_f64(const Operands& operands,
                          const MatmulOptions& options) {
  const double reach = reach_of(operands.a) * reach_of(operands.b) *
                           static_cast<double>(operands.k()) *
                           std::max(1.0, std::abs(options.alpha)) +
                       reach_of(options.addend) * std::abs(options.beta);
  if (reach > 0x1p53) throw Unsupported("integer products beyond 2^53");
}

bool holds_integers(const Tensor& tensor) {
  std::array<double, 256> block;
  for (int64_t at = 0; tensor.defined() && at < tensor.numel(); at += 256) {
    const auto values =
        std::span(block).first(std::min<int64_t>(256, tensor.numel() - at));
    tensor.read(at, std::ssize(values), DType::kF64, values.data());
    if (!std::ranges::all_of(values,
                             [](double x) { return x == std::trunc(x); }))
      return false;
  }
  return true;
}

Summation::Order order_of(const Evaluator& evaluator, const Operands& operands,
                          const MatmulOptions& options) {
  using Order = Summation::Order;
  if (!evaluator.has_shuffled_terms) return Order::kAny;
  return options.alpha == 1 && options.beta == std::trunc(options.beta) &&
                 holds_integers(operands.a) && holds_integers(operands.b) &&
                 holds_integers(options.addend)
             ? Order::kShuffledIntegers
             : Order::kShuffled;
}

// The budget of each element of a product.
struct ProductBudget {
  Accumulation accumulation;
  Operands operands;
  MatmulOptions options;
  Tensor value;
  DType dtype;

  Sum sum_at(int64_t position) const {
    Sum sum = operands.sum_at(position);
    sum.scale = options.alpha;
    if (options.addend.defined())
      sum.addend = options.beta * options.addend.at(position);
    return sum;
  }

  // How much is rounded to the result's type before the result is.
  double stored_at(int64_t position, const Sum& sum) const {
    if (!is_narrow_float(dtype) ||
        (!options.stores_scalings && !options.stores_product))
      return 0;
    const double product = std::abs(value.at(position) - sum.addend);
    if (!std::isfinite(product)) return 0;
    return options.stores_scalings ? 2 * (product + std::abs(sum.addend))
                                   : product;
  }

  double operator()(int64_t position, double enough) const {
    const Sum sum = sum_at(position);
    const double summed = accumulation.budget(sum, enough);
    const double stored = stored_at(position, sum);
    if (stored == 0) return summed;
    return summed < 0 || stored > info(dtype).max
               ? Budget::kUndecided
               : summed + stored_product_error(dtype, stored);
  }

  Alternatives operator()(int64_t position) const {
    const Sum sum = sum_at(position);
    const double stored = stored_at(position, sum);
    return accumulation.alternatives(sum, value.at(position),
                                     stored > 0 ? dtype : DType::kF64,
                                     stored_product_error(dtype, stored));
  }
};

}  // namespace

double stored_product_error(DType dtype, double product) {
  if (!is_narrow_float(dtype) || !std::isfinite(product)) return 0;
  return unit_roundoff(dtype) * std::abs(product) + spacing(dtype, 0) / 2;
}

Estimate matmul(const Evaluator& evaluator, const Tensor& a, const Tensor& b,
                DType dtype, const MatmulOptions& given) {
  const bool is_scaled =
      given.of_a.changes(a.dtype()) || given.of_b.changes(b.dtype());
  const bool may_quantise_a =
      !given.activation_rules.empty() ||
      (holds_codes(b.dtype()) && is_float(dtype) && is_float(a.dtype()) &&
       !declared_activation_rules(evaluator.numerics, a.dtype(), b.dtype())
            .empty());
  const bool is_for_engine = evaluator.mode == Evaluator::Mode::kFast &&
                             has_only_scales(given.of_a, a.dtype()) &&
                             has_only_scales(given.of_b, b.dtype());
  if (may_quantise_a || (is_scaled && !is_for_engine))
    return quantised_matmul(evaluator, a, b, dtype, given);
  const Operands operands(a, b, !given.of_a.scale.defined());
  GemmOptions kernel{.schedule = evaluator.schedule};
  std::vector<BlockSize> blocks;
  if (is_scaled &&
      (is_integral(dtype) || !scale_sums(operands, given, kernel, blocks)))
    return quantised_matmul(evaluator, a, b, dtype, given);
  evaluator.count(2.0 *
                  static_cast<double>(element_count(operands.result_shape)) *
                  static_cast<double>(operands.k()));
  MatmulOptions options = given;
  options.addend = given.addend.defined() && given.beta != 0
                       ? given.addend.expand(operands.result_shape)
                       : Tensor();
  if (!options.addend.defined()) {
    options.beta = 0;
    options.stores_product = false;
  }
  if (evaluator.on_sizes)
    evaluator.on_sizes({"matmul",
                        {operands.m(), operands.k(), operands.n(),
                         element_count(operands.batch)},
                        options.addend.defined(),
                        blocks});
  if (const std::optional<MatmulOptions> plain =
          evaluator.offload != nullptr ? without_scales(options, dtype)
                                       : std::nullopt) {
    const Tensor value =
        multiply_elsewhere(*evaluator.offload, operands, dtype, *plain);
    if (value.defined()) return {value, dtype};
  }
  // An empty result may have axes that are far too long to walk.
  if (element_count(operands.result_shape) == 0)
    return Estimate::exact(Tensor::empty(dtype, operands.result_shape));
  // With mixed operands a kernel works in the wider float.
  const bool b_decides =
      is_integral(a.dtype()) ||
      (is_float(b.dtype()) && size_of(b.dtype()) > size_of(a.dtype()));
  DType data = b_decides ? b.dtype() : a.dtype();
  if (is_scaled && is_integral(data)) data = DType::kF32;
  const bool fits_i32 = !is_scaled && options.alpha == 1 &&
                        !options.addend.defined() &&
                        sums_in_i32(a.dtype(), b.dtype(), operands.k());
  if (is_integral(data) && !fits_i32) require_exact_in_f64(operands, options);

  const Tensor value =
      multiply(operands, fits_i32 ? DType::kI32 : evaluator.sum_type(data),
               options, kernel);
  if (is_integral(data) && is_integral(dtype)) {
    return Estimate::exact(
        (fits_i32 ? value : value.to(DType::kI64)).to(dtype));
  }
  const Accumulation accumulation(
      evaluator, data,
      {.uses_matrix_unit = true,
       .accumulates_fast = options.accumulates_fast,
       .order = order_of(evaluator, operands, options)});
  const ProductBudget of{accumulation, operands, options, value, dtype};
  Budget budget =
      Budget::by_element(accumulation.relative_floor(operands.k()), of);
  budget.alternatives = of;
  return {value, dtype, budget};
}

}  // namespace optape
