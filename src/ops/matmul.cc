#include "ops/matmul.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "ops/offload.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// Both operands as batches of matrices of one batch shape.
struct Operands {
  Tensor a;
  Tensor b;
  Shape batch;
  Shape result_shape;

  Operands(const Tensor& left, const Tensor& right) {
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
    if (b.rank() == 2 && a.rank() > 2) {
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
    const int64_t row = position / n();
    const int64_t column = row / m() * k() * n() + position % n();
    return {k(), Run::in(a, a.offset_of(row * k()), a.strides().back()),
            Run::in(b, k() == 0 ? 0 : b.offset_of(column),
                    b.strides()[b.rank() - 2])};
  }
};

Tensor multiply(const Operands& operands, DType sum_type) {
  const Tensor product = Tensor::empty(
      sum_type, concatenate(operands.batch, {operands.m(), operands.n()}));
  const int64_t work = operands.m() * operands.n() * operands.k();
  parallel_for(element_count(operands.batch), grain_for(work / 16),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin; i < end; ++i) {
                   gemm(operands.a.block(i, 2), operands.b.block(i, 2),
                        product.block(i, 2));
                 }
               });
  return product.reshape(operands.result_shape);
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

double largest_magnitude(const Tensor& tensor) {
  if (!tensor.defined()) return 0;
  if (size_of(tensor.dtype()) == 1) return 255;
  const Tensor values = tensor.to(DType::kF64);
  double largest = 0;
  for (const double value : std::span(values.data<double>(), values.numel())) {
    largest = std::max(largest, std::abs(value));
  }
  return largest;
}

void require_exact_in_f64(const Operands& operands,
                          const MatmulOptions& options) {
  const double reach =
      largest_magnitude(operands.a) * largest_magnitude(operands.b) *
          static_cast<double>(operands.k()) *
          std::max(1.0, std::abs(options.alpha)) +
      largest_magnitude(options.addend) * std::abs(options.beta);
  if (reach > 0x1p53) throw Unsupported("integer products beyond 2^53");
}

}  // namespace

double stored_product_error(DType dtype, double product) {
  if (!is_narrow_float(dtype) || !std::isfinite(product)) return 0;
  if (std::abs(product) > info(dtype).max) return Budget::kUndecided;
  return unit_roundoff(dtype) * std::abs(product) + spacing(dtype, 0) / 2;
}

Estimate matmul(const Evaluator& evaluator, const Tensor& a, const Tensor& b,
                DType dtype, const MatmulOptions& given) {
  const Operands operands(a, b);
  MatmulOptions options = given;
  options.addend = given.addend.defined() && given.beta != 0
                       ? given.addend.expand(operands.result_shape)
                       : Tensor();
  if (!options.addend.defined()) {
    options.beta = 0;
    options.stores_product = false;
  }
  if (evaluator.offload != nullptr) {
    const Tensor value =
        multiply_elsewhere(*evaluator.offload, operands, dtype, options);
    if (value.defined()) return {value, dtype};
  }
  // With mixed operands a kernel works in the wider float.
  const bool b_decides =
      is_integral(a.dtype()) ||
      (is_float(b.dtype()) && size_of(b.dtype()) > size_of(a.dtype()));
  const DType data = b_decides ? b.dtype() : a.dtype();
  if (is_integral(data)) require_exact_in_f64(operands, options);

  const Tensor value =
      scale_and_add(multiply(operands, evaluator.sum_type(data)), options);
  if (is_integral(data) && is_integral(dtype)) {
    return Estimate::exact(value.to(DType::kI64).to(dtype));
  }
  const Accumulation accumulation(evaluator, data, Accumulation::Unit::kMatrix);
  const auto budget = [=](int64_t position, double enough) {
    Sum sum = operands.sum_at(position);
    sum.scale = options.alpha;
    if (options.addend.defined()) {
      sum.addend = options.beta * options.addend.at(position);
    }
    const double summed = accumulation.budget(sum, enough);
    const double product = value.at(position) - sum.addend;
    const double stored =
        options.stores_scalings
            ? stored_product_error(
                  dtype, 2 * (std::abs(product) + std::abs(sum.addend)))
        : options.stores_product ? stored_product_error(dtype, product)
                                 : 0;
    return summed < 0 || stored < 0 ? Budget::kUndecided : summed + stored;
  };
  return {
      value, dtype,
      Budget::by_element(accumulation.relative_floor(operands.k()), budget)};
}

}  // namespace optape
