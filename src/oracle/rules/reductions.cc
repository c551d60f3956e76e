#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "ops/indexing.h"
#include "ops/order.h"
#include "ops/reduce.h"
#include "oracle/rules.h"

namespace optape {
namespace {

// `formula(call, x, axes)` keeps the axes that it reduces.
template <typename Formula>
Rule reduction(Formula formula) {
  return {[=](const NodeCall& call) {
    call.ignore({"dtype"});
    const Real x = call.operand("self");
    Shape axes = call.integers("dim");
    if (axes.empty()) axes = axes_between(0, x.value.rank());
    for (int64_t& axis : axes) axis = normalize_axis(axis, x.value.rank());
    Shape shape;
    for (int64_t axis = 0; axis < x.value.rank(); ++axis) {
      const bool is_reduced = std::ranges::count(axes, axis) > 0;
      if (!is_reduced || call.flag("keepdim"))
        shape.push_back(is_reduced ? 1 : x.value.dim(axis));
    }
    call.ignore({"keepdim"});
    Reals results = formula(call, x, axes);
    for (Real& result : results) result = result.reshape(shape);
    return results;
  }};
}

Rule variance(bool takes_root, bool with_mean) {
  return reduction([=](const NodeCall& call, const Real& x, const Shape& axes) {
    const Real mean = x.mean(axes);
    const auto count = static_cast<double>(count_along(x.shape(), axes));
    // Welford's method centres each element on a mean of its own.
    const Real centred = call.math.with_error_of(x - mean, mean, {});
    const Real spread = (centred * centred).sum(axes) /
                        std::max(0.0, count - call.real("correction", 1));
    Reals results = {takes_root ? spread.map("sqrt") : spread};
    if (with_mean) results.push_back(mean);
    return results;
  });
}

Reals vector_norm(const NodeCall& call, const Real& x, const Shape& axes) {
  const double order = call.real("ord", 2);
  if (order == 2) return {(x * x).sum(axes).map("sqrt")};
  const Real sizes = x.map("abs");
  if (order == 1) return {sizes.sum(axes)};
  if (order == 0) return {sizes.map("ne", 0).sum(axes)};
  if (order == INFINITY) return {sizes.largest(axes)};
  if (order == -INFINITY) return {-(-sizes).largest(axes)};
  return {sizes.map("pow", order).sum(axes).map("pow", 1 / order)};
}

Reals log_sum_exp(const NodeCall& /*call*/, const Real& x, const Shape& axes) {
  // PyTorch builds it from other operators, each of which stores its result.
  const Real shift = Exponentials(x, axes).shift;
  const Real terms = (x - shift).stored().map("exp").stored();
  return {terms.sum(axes).stored().map("log").stored() + shift};
}

// Combines each element along an axis with all those before it.
template <typename Combine>
Tensor scan(const Tensor& x, int64_t axis, Combine combine) {
  const Tensor rows = x.move_axis(axis, -1).to(DType::kF64).clone();
  const int64_t length = rows.dim(-1);
  auto* values = rows.data<double>();
  for (int64_t i = 0; i < rows.numel(); ++i) {
    if (i % length != 0) values[i] = combine(values[i - 1], values[i]);
  }
  return rows.move_axis(-1, axis);
}

Reals cumulative_sum(const NodeCall& call) {
  call.ignore({"dtype"});
  const Real x = call.operand("self");
  const int64_t axis = call.integer("dim");
  const int64_t length = x.value.dim(axis);
  // A GPU keeps the partial sums in the tensor's own type.
  const Terms terms{length, call.conditions().is_on_cuda() ? length : 0};
  return {call.math.linear(x, terms, [&](const Tensor& all) {
    return scan(all, axis, std::plus());
  })};
}

// Each factor brings a rounding, and PyTorch multiplies in the stored type.
Real with_roundings_of_product(const NodeCall& call, const Tensor& product,
                               int64_t factors) {
  return call.math.accumulated(product, {2 * factors, 2 * factors});
}

Reals product_of(const NodeCall& call, const Real& x, const Shape& axes) {
  const Rows rows(x.value, axes);
  if (rows.length() == 0)
    return {Tensor::full(DType::kF64, rows.reduced_shape(true), 1)};
  return {with_roundings_of_product(
      call,
      scan(rows.matrix(), 1, std::multiplies()).select(1, rows.length() - 1),
      rows.length())};
}

// The values are read at the indices, so that they follow the same choice.
Reals ranked(const NodeCall& call, Ordering ordering, bool drops_axis) {
  const Tensor x = call.tensor("self");
  if (!is_float(x.dtype()) || x.numel() == 0 || x.rank() == 0)
    throw Unsupported("this type or shape");
  const Rows rows(x, call.integers("dim"));
  Tensor keys = rows.matrix();
  if (!drops_axis) ordering.count = call.integer("k", rows.length());
  // Only some of these operators promise which of two equal elements is first.
  const std::optional<Noise>& noise = call.math.run().noise;
  if (!drops_axis && !ordering.stable && noise && noise->is_coarse())
    keys = call.math.accumulated(keys, {}).value;
  const Tensor indices =
      call.math.choice(rank_rows(keys, ordering).indices).value;
  const Tensor values =
      take(rows.matrix(), positions_along(keys.shape(), 1, indices));
  const Shape shape = rows.reduced_shape(call.flag("keepdim"));
  Reals results;
  for (const Tensor& result : {values, indices}) {
    results.emplace_back(drops_axis
                             ? result.reshape(shape)
                             : rows.along_axis(Estimate::exact(result)).value);
  }
  return results;
}

void add_extreme_rules(RuleTable& table, const std::string& name,
                       bool is_largest) {
  const Ordering first{.largest_first = is_largest, .nan_first = true};
  const Rule& values = table["a" + name] =
      reduction([=](const NodeCall&, const Real& x, const Shape& axes) {
        return Reals{is_largest ? x.largest(axes) : -(-x).largest(axes)};
      });
  table[name] = {[=](const NodeCall& call) {
    return call.has("dim") ? ranked(call, first, true) : values.evaluate(call);
  }};
  table["arg" + name] = {[=](const NodeCall& call) -> Reals {
                           return {ranked(call, first, true)[1]};
                         },
                         Rule::Kind::kAnyType};
}

void add_softmax_rules(RuleTable& table) {
  const auto rows_of = [](const NodeCall& call) {
    call.ignore({"half_to_float", "dtype"});
    return Exponentials(call.operand("self"), {call.integer("dim")});
  };
  table["_softmax"] = {[=](const NodeCall& call) -> Reals {
    const Exponentials rows = rows_of(call);
    return {rows.terms / rows.total};
  }};
  // A row that is wholly masked gives zeros.
  table["_safe_softmax"] = {[=](const NodeCall& call) -> Reals {
    const Exponentials rows = rows_of(call);
    return {rows.terms / rows.total.map("maximum", 0.5)};
  }};
  table["_log_softmax"] = {[=](const NodeCall& call) -> Reals {
    const Exponentials rows = rows_of(call);
    // The CPU stores the sum and its logarithm in the 16-bit type.
    const Real log = call.conditions().is_on_cpu()
                         ? rows.total.stored().map("log").stored()
                         : rows.total.map("log");
    return {call.operand("self") - rows.shift - log};
  }};
  table["_softmax_backward_data"] = {[](const NodeCall& call) -> Reals {
    call.ignore({"input_dtype"});
    const Real y = call.input("output");
    // A GPU makes this product with a kernel of its own.
    const Real scaled = (call.input("grad_output") * y).stored();
    return {scaled - y * scaled.sum({call.integer("dim")})};
  }};
  table["_log_softmax_backward_data"] = {[](const NodeCall& call) -> Reals {
    call.ignore({"input_dtype"});
    const Real gradient = call.input("grad_output");
    return {gradient - call.input("output").map("exp") *
                           gradient.sum({call.integer("dim")}).stored()};
  }};
}

}  // namespace

void add_reduction_rules(RuleTable& table) {
  table["sum"] =
      reduction([](const NodeCall&, const Real& x, const Shape& axes) {
        return Reals{x.sum(axes)};
      });
  table["mean"] =
      reduction([](const NodeCall&, const Real& x, const Shape& axes) {
        return Reals{x.mean(axes)};
      });
  table["var"] = variance(false, false);
  table["std"] = variance(true, false);
  table["var_mean"] = variance(false, true);
  table["std_mean"] = variance(true, true);
  table["linalg_vector_norm"] = reduction(vector_norm);
  table["logsumexp"] = reduction(log_sum_exp);
  table["prod"] = reduction(product_of);
  table["cumsum"] = {cumulative_sum};
  table["cumprod"] = {[](const NodeCall& call) -> Reals {
    call.ignore({"dtype"});
    const Tensor x = call.operand("self").value;
    const int64_t axis = call.integer("dim");
    if (call.conditions().is_on_cpu())
      return {call.math.accumulated(scan(x, axis, std::multiplies()),
                                    {2 * x.dim(axis)})};
    // A GPU stores each product, and all later ones share that rounding.
    const Tensor products =
        scan(call.math.blurred(x, {1, 1}).value, axis, std::multiplies());
    return {with_roundings_of_product(call, products, x.dim(axis))};
  }};
  add_extreme_rules(table, "max", true);
  add_extreme_rules(table, "min", false);
  table["sort"] = {[](const NodeCall& call) {
    return ranked(call,
                  {.largest_first = call.flag("descending"),
                   .stable = call.flag("stable")},
                  false);
  }};
  table["topk"] = {[](const NodeCall& call) {
    call.ignore({"sorted"});
    return ranked(call, {.largest_first = call.flag("largest", true)}, false);
  }};
  add_softmax_rules(table);
}

}  // namespace optape
