#include "core/error.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/offload.h"
#include "ops/rearrange.h"
#include "ops/schema.h"

namespace optape {
namespace {

// The places along the last axis, in the order in which `rope` pairs them: the
// first of each pair, and then the second of each.
Tensor paired_order(int64_t width, bool is_interleaved) {
  if (!is_interleaved) return counting(width);
  return concatenate_tensors(
      {counting(width / 2, 0, 2), counting(width / 2, 1, 2)}, 0, DType::kI64);
}

// Brings a table with one entry for each pair, or for each element, into that
// order.
Tensor paired_table(const Lowering& call, std::string_view name,
                    const Tensor& order) {
  const Tensor table = call.tensor(name);
  const int64_t entries = table.rank() > 0 ? table.dim(-1) : 0;
  if (entries == order.numel())
    return take_slices(table, table.rank() - 1, order);
  if (2 * entries != order.numel())
    throw InvalidCall(
        "rotary_embedding: {} has shape {}, and {} elements are rotated; its "
        "last axis must have as many, or half as many",
        name, to_string(table.shape()), order.numel());
  return concatenate_tensors({table, table}, -1, table.dtype());
}

Estimates evaluate_rotary_embedding(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const int64_t whole = x.rank() > 0 ? x.dim(-1) : 0;
  const int64_t width = call.integer("rotary_width", whole);
  if (width <= 0 || width > whole || width % 2 != 0)
    throw InvalidCall(
        "rotary_embedding: {} elements cannot be rotated in pairs along a last "
        "axis of {}",
        width, whole);
  const DType dtype = arithmetic_type(call, "x");
  const Evaluator& evaluator = call.evaluator();
  if (evaluator.offload != nullptr) {
    const Tensor result =
        evaluator.offload->run(call.call().op, call.call().arguments, dtype);
    if (result.defined()) return {Estimate::exact(result)};
  }
  const int64_t last = x.rank() - 1;
  const Tensor order = paired_order(width, call.flag("interleaved"));
  const Estimate rotated =
      rope(evaluator, {take_slices(x, last, order), dtype},
           paired_table(call, "cos", order), paired_table(call, "sin", order));
  if (slice(rotated.shape(), 0, -1) != slice(x.shape(), 0, -1))
    throw InvalidCall(
        "rotary_embedding: cos and sin do not broadcast to x, of shape {}",
        to_string(x.shape()));

  // The elements that pass through are exact, and all go back to their places.
  const Tensor rest =
      x.narrow(last, width, whole - width).to(rotated.value.dtype());
  const Estimate passed{
      rest.move_axis(last, 0), dtype,
      Budget::by_element(0, [](int64_t, double) { return 0.0; })};
  const Tensor places = counting(whole);
  for (int64_t i = 0; i < width; ++i)
    places.data<int64_t>()[order.integer_at(i)] = i;
  std::vector<Estimate> parts = {rotated.move_axis(last, 0)};
  if (width < whole) parts.push_back(passed);
  return {
      rearranged(concatenate_rows(parts), [places, last](const Tensor& all) {
        return take_slices(all, 0, places).move_axis(0, last);
      })};
}

const bool kHasRotaryEmbedding = add_op({
    .name = "rotary_embedding",
    .summary = "rotates each pair `(a, b)` of the last axis to `(a * cos - b * "
               "sin, b * cos + a * sin)`",
    .inputs = {"x", "cos", "sin"},
    .required_inputs = 3,
    .attributes = {"interleaved", "rotary_width"},
    .defaults = {{"interleaved", {false}}},
    .evaluate = evaluate_rotary_embedding,
    .shape_rule = shape_of_x,
    .kernel_parameters = {"x", "cos", "sin"},
});

}  // namespace
}  // namespace optape
