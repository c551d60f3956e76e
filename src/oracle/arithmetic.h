#pragma once

#include <functional>
#include <string_view>

#include "ops/functions.h"
#include "oracle/run.h"

// Tensor arithmetic in float64 that errs as a kernel's does. A rule is written
// once with it, as a plain formula, and serves the exact run and the noisy
// ones.

namespace optape {

class Arithmetic;

// A tensor or a constant within a formula. Operators broadcast.
struct Real {
  Real() = default;
  // NOLINTBEGIN(google-explicit-constructor): formulas mix them freely.
  Real(double constant) : value(Tensor::scalar(constant)) {}
  Real(Tensor tensor, Arithmetic* owner = nullptr)
      : value(std::move(tensor)), math(owner) {}
  // NOLINTEND(google-explicit-constructor)

  bool defined() const { return value.defined(); }
  const Shape& shape() const { return value.shape(); }
  Real with(Tensor view) const { return {std::move(view), math}; }
  Real reshape(Shape shape) const {
    return with(value.reshape(std::move(shape)));
  }
  Real transposed() const { return with(value.move_axis(-1, -2)); }

  // Applies a function of ops/functions.cc to this and any further operands.
  Real map(std::string_view name, const Real& y, const Real& z) const;
  Real map(std::string_view name, const Real& y) const {
    return map(name, y, Real());
  }
  Real map(std::string_view name) const { return map(name, Real(), Real()); }
  // These keep the reduced axes, with size 1.
  Real sum(const Shape& axes) const;
  Real mean(const Shape& axes) const;
  Real largest(const Shape& axes) const;
  // As if it were stored in the node's own type.
  Real stored() const;

  Tensor value;
  Arithmetic* math = nullptr;  // Null for a constant.
};

inline Real operator+(const Real& x, const Real& y) { return x.map("add", y); }
inline Real operator-(const Real& x, const Real& y) { return x.map("sub", y); }
inline Real operator*(const Real& x, const Real& y) { return x.map("mul", y); }
inline Real operator/(const Real& x, const Real& y) { return x.map("div", y); }
inline Real operator-(const Real& x) { return x.map("neg"); }
inline Real where(const Real& condition, const Real& yes, const Real& no) {
  return condition.map("where", yes, no);
}

// How a kernel adds up the terms of one result.
struct Terms {
  int64_t count = 1;
  // So many of the additions may be rounded to the node's 16-bit type.
  int64_t stored_additions = 0;
  int64_t stride =
      1;  // From one term of a sum to the next, in row-major order.
};

// The arithmetic of one node in one run.
class Arithmetic {
 public:
  Arithmetic(GraphRun& run, DType storage);

  GraphRun& run() const { return run_; }
  DType storage() const { return storage_; }
  // The 16-bit type that the kernel's data has, if any.
  std::optional<DType> narrow_type() const;
  Real of(const Tensor& tensor) { return {tensor, this}; }
  // A constant that the kernel holds in its working precision.
  Real constant(double number);

  Real apply(const Function& function, const Real& x, const Real& y = {},
             const Real& z = {});
  // Marks a result that jumps when its inputs move a little.
  Real choice(const Tensor& made) { return of(run_.choices.pass(made)); }

  // These return their argument in the exact run.
  Real rounded(const Real& x, Grid grid);
  Real stored(const Real& x);
  // As the 16-bit operand of a matrix unit, if the kernel's data is 16-bit.
  Real narrowed(const Real& x);
  // The roundings of a running sum as large as `x`.
  Real accumulated(const Real& x, Terms terms);
  // The errors of a kernel of which nothing is known but the length of its
  // sums.
  Real blurred(const Real& x, Terms terms);
  // An absolute error, as from summing terms as large as `size`, which
  // broadcasts.
  Real with_error_of(const Real& x, const Real& size, Terms terms);

  // Any function whose results are sums of elements of `x`.
  Real linear(const Real& x, Terms terms,
              const std::function<Tensor(const Tensor&)>& function);
  // Any function whose results are sums of products, on a matrix unit.
  Real bilinear(
      const Real& a, const Real& b, Terms terms,
      const std::function<Tensor(const Tensor&, const Tensor&)>& function);

  Real sum(const Real& x, const Shape& axes, int64_t stored_additions = 0);
  // The batch axes broadcast.
  Real matmul(const Real& a, const Real& b, int64_t stored_additions = 0);

 private:
  double growth(Terms terms) const;
  Terms on_matrix_unit(Terms terms);
  bool may_overflow_on_the_way(Terms terms) const;
  Tensor with_overflows(const Tensor& totals, const Tensor& squares);
  Real as_factor(const Real& x);
  Real as_activations(const Real& x);
  Tensor jittered(const Tensor& x, double size, double drift);
  Tensor jittered_terms(const Tensor& x, double size);

  GraphRun& run_;
  DType storage_;
  Grid working_;
  double unit_;
};

// The number of elements along these axes.
int64_t count_along(const Shape& shape, const Shape& axes);
// `from`, `from` + 1, and so on up to `to`.
Shape axes_between(int64_t from, int64_t to);
// In f64 and without noise. `target` is a view that is added to in place.
void add_into(const Tensor& target, const Tensor& addend);
Tensor exact_product(const Tensor& a, const Tensor& b);

}  // namespace optape
