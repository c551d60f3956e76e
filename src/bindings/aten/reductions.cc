#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/long_sums.h"
#include "ops/order.h"
#include "ops/reduce.h"

namespace optape {
namespace {

// `self` as rows of the reduced axes, in the type that is asked for.
struct Reduction {
  explicit Reduction(const Lowering& call, bool widens_integers = false)
      : dtype(result_type(call, widens_integers)),
        rows(converted(call.tensor("self"), dtype), call.integers("dim")),
        shape(rows.reduced_shape(call.flag("keepdim"))) {}

  static DType result_type(const Lowering& call, bool widens_integers) {
    DType dtype = call.layout("self").dtype;
    if (widens_integers && is_integral(dtype)) dtype = DType::kI64;
    if (widens_integers && call.has("out")) dtype = call.layout("out").dtype;
    dtype = call.dtype("dtype").value_or(dtype);
    if (is_complex(dtype)) throw Unsupported("complex numbers");
    return dtype;
  }

  Estimate input() const { return Estimate::exact(rows.matrix()); }

  DType dtype;
  Rows rows;
  Shape shape;
};

Estimates lower_sum(const Lowering& call) {
  const Reduction r(call, true);
  return {sum_rows(call.evaluator(), r.input(), r.dtype).reshape(r.shape)};
}

Estimates lower_mean(const Lowering& call) {
  const Reduction r(call, true);
  return {mean_rows(call.evaluator(), r.input(), r.dtype).reshape(r.shape)};
}

Estimates lower_cumsum(const Lowering& call) {
  const Reduction r(call, true);
  return {r.rows.along_axis(cumulative_sum_rows(
      call.evaluator(), r.rows.matrix(), r.dtype, call.ran_on_cuda()))};
}

Binding spread(bool takes_root, bool with_mean) {
  return [=](const Lowering& call) {
    const Reduction r(call);
    const Evaluator& evaluator = call.evaluator();
    Estimate result = variance_rows(evaluator, r.rows.matrix(),
                                    call.real("correction", 1), r.dtype);
    if (takes_root) result = elementwise(evaluator, "sqrt", {result}, r.dtype);
    Estimates results = {result.reshape(r.shape)};
    if (with_mean) {
      results.push_back(
          mean_rows(evaluator, r.input(), r.dtype).reshape(r.shape));
      results.back().is_statistic = true;
    }
    return results;
  };
}

Estimates lower_vector_norm(const Lowering& call) {
  const Reduction r(call);
  const double order = call.real("ord", 2);
  const auto step = [&](std::string_view function, const Estimate& input) {
    return elementwise(call.evaluator(), function, {input}, r.dtype);
  };
  if (order != 1 && order != 2) throw Unsupported("ord={}", order);
  const Estimate sum =
      is_long(r.rows.matrix())
          ? sum_long_rows(call.evaluator(), r.rows.matrix(),
                          order == 1 ? Term::kAbsolute : Term::kSquare, r.dtype)
          : sum_rows(call.evaluator(),
                     step(order == 1 ? "abs" : "square", r.input()), r.dtype);
  return {(order == 1 ? sum : step("sqrt", sum)).reshape(r.shape)};
}

enum class Wanted : uint8_t { kValues, kIndices, kBoth };

Estimates extreme(const Lowering& call, bool largest, Wanted wanted) {
  const Reduction r(call);
  Tensor chosen = call.judged(wanted == Wanted::kBoth ? 1 : 0);
  const int64_t rows = r.rows.matrix().dim(0);
  const bool fits =
      wanted != Wanted::kValues && chosen.defined() && chosen.numel() == rows;
  const Ranked best =
      rank_rows(r.rows.matrix(), {.largest_first = largest, .nan_first = true},
                fits ? chosen.reshape({rows, 1}) : Tensor());
  const Estimate values = Estimate::exact(best.values.reshape(r.shape));
  const Estimate indices = Estimate::exact(best.indices.reshape(r.shape));
  if (wanted == Wanted::kBoth) return {values, indices};
  return {wanted == Wanted::kValues ? values : indices};
}

void add_extremes(BindingTable& table, const std::string& name, bool largest) {
  table[name] = [largest](const Lowering& call) {
    return extreme(call, largest,
                   call.has("dim") ? Wanted::kBoth : Wanted::kValues);
  };
  table["a" + name] = [largest](const Lowering& call) {
    return extreme(call, largest, Wanted::kValues);
  };
  table["arg" + name] = [largest](const Lowering& call) {
    return extreme(call, largest, Wanted::kIndices);
  };
}

Binding truth(bool wants_all) {
  return [wants_all](const Lowering& call) -> Estimates {
    const Tensor self = call.tensor("self");
    const Shape axes = call.integers("dim");
    // Unlike elsewhere, an empty list reduces nothing.
    if (call.has("dim") && axes.empty()) throw Unsupported("dim=[]");
    const Rows rows(self.to(DType::kBool), axes);
    const Estimate count =
        sum_rows(call.evaluator(),
                 Estimate::exact(rows.matrix().to(DType::kF64)), DType::kI64);
    const Tensor needed = Tensor::integer_scalar(wants_all ? rows.length() : 1);
    return {elementwise(call.evaluator(), "ge",
                        {count, Estimate::exact(needed)},
                        self.dtype() == DType::kU8 ? DType::kU8 : DType::kBool)
                .reshape(rows.reduced_shape(call.flag("keepdim")))};
  };
}

Estimates ordered(const Lowering& call, Ordering ordering) {
  const int64_t axis = call.integer("dim", -1);
  const Rows rows(call.tensor("self"), {axis});
  ordering.count = call.integer("k", rows.length());
  const Tensor chosen = call.judged(1);
  const bool fits =
      chosen.defined() && chosen.rank() == call.tensor("self").rank();
  const Ranked ranked = rank_rows(
      rows.matrix(), ordering, fits ? Rows(chosen, {axis}).matrix() : Tensor());
  if (call.tensor("self").rank() == 0 && ordering.count == 0) {
    throw Unsupported("k=0 of a scalar");
  }
  return {rows.along_axis(Estimate::exact(ranked.values)),
          rows.along_axis(Estimate::exact(ranked.indices))};
}

}  // namespace

void add_aten_reductions(BindingTable& table) {
  table["sum"] = lower_sum;
  table["mean"] = lower_mean;
  table["cumsum"] = lower_cumsum;
  table["var"] = spread(false, false);
  table["std"] = spread(true, false);
  table["var_mean"] = spread(false, true);
  table["std_mean"] = spread(true, true);
  table["linalg_vector_norm"] = lower_vector_norm;
  add_extremes(table, "max", true);
  add_extremes(table, "min", false);
  table["all"] = truth(true);
  table["any"] = truth(false);
  table["sort"] = [](const Lowering& call) {
    return ordered(call, {.largest_first = call.flag("descending"),
                          .stable = call.flag("stable")});
  };
  table["topk"] = [](const Lowering& call) {
    return ordered(call, {.largest_first = call.flag("largest", true),
                          .sorted = call.flag("sorted", true)});
  };
}

}  // namespace optape
