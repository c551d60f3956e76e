#include <algorithm>
#include <numbers>
#include "core/error.h"
#include "ops/fused.h"
#include "ops/packed_attention.h"
#include "ops/schema.h"

namespace optape {
namespace {

// The kernel reuses the tile along the diagonal, and never looks beyond it.
void require_triangle(const Tensor& mask) {
  if (mask.rank() < 2 || mask.rank() > 3 || mask.dim(-1) != mask.dim(-2))
    throw InvalidCall("ring_mla: the mask is {}, and no square tile",
                      to_string(mask.shape()));
  const int64_t size = mask.dim(-1);
  std::vector<float> row(size);
  for (int64_t i = 0; i * size < mask.numel(); ++i) {
    mask.read(i * size, size, DType::kF32, row.data());
    const auto diagonal = row.begin() + i % size + 1;
    if (std::count(row.begin(), diagonal, 0.0F) != i % size + 1 ||
        std::count(diagonal, row.end(), 0.0F) != 0)
      throw Unsupported("a mask that is not a triangle");
  }
}

// [batch] for equal lengths, or [2, batch] with those of the queries first.
std::pair<Shape, Shape> ring_lengths(const Lowering& call) {
  if (!call.has("seqlen"))
    return {{call.tensor("q_nope").dim(0)}, {call.tensor("k_nope").dim(0)}};
  const Value& given = call.value("seqlen");
  Shape all;
  for_each_leaf(given, [&](const Value& leaf) {
    const Tensor numbers = elements_of(leaf);
    if (!numbers.defined() || !is_integral(numbers.dtype()))
      throw InvalidCall("ring_mla: seqlen is not of integers");
    for (int64_t i = 0; i < numbers.numel(); ++i)
      all.push_back(numbers.integer_at(i));
  });
  const List* rows = given.get_if<List>();
  const bool has_two =
      rows != nullptr
          ? !rows->empty() && rows->front().get_if<List>() != nullptr
          : elements_of(given).rank() == 2;
  if (all.empty() || (has_two && all.size() % 2 != 0))
    throw InvalidCall("ring_mla: seqlen is neither [batch] nor [2, batch]");
  const int64_t half = std::ssize(all) / 2;
  return has_two ? std::pair(slice(all, 0, half), slice(all, half, 2 * half))
                 : std::pair(all, all);
}

Estimates evaluate_ring_mla(const Lowering& call) {
  for (const std::string_view name :
       {"q_nope", "q_rope", "k_nope", "k_rope", "value"}) {
    if (call.tensor(name).rank() != 3)
      throw InvalidCall("ring_mla: {} is {}, and not [tokens, heads, width]",
                        name, to_string(call.tensor(name).shape()));
  }
  const auto [queries, keys] = ring_lengths(call);
  require_total(queries, call.tensor("q_nope").dim(0), "queries");
  require_total(keys, call.tensor("k_nope").dim(0), "keys");
  const bool is_causal = call.flag("causal", call.has("mask"));
  if (is_causal && call.has("mask")) require_triangle(call.tensor("mask"));
  const AttentionOptions options{call.optional_real("scale"),
                                 is_causal ? Causal::kTopLeft : Causal::kNone};
  std::vector<Attended> parts;
  for (int64_t i = 0, query = 0, key = 0; i < std::ssize(queries);
       query += queries[i], key += keys[i], ++i)
    parts.push_back(attend(call, "_nope", run_of(query, queries[i]),
                           run_of(key, keys[i]), options));
  Attended result = joined(parts);
  parts.clear();
  if (call.has("pre_out") || call.has("prev_lse"))
    result = merge_attention(
        call.evaluator(), result,
        {Estimate::exact(call.tensor("pre_out")),
         Estimate::exact(call.tensor("prev_lse")).move_axis(0, 1)},
        std::numbers::e);
  return {result.output,
          unspecified_without_keys(result.log_sum_exp).move_axis(0, 1)};
}

const bool kHasRingMla = add_op({
    .name = "ring_mla",
    .summary = "one step of ring attention with a split rotary part, merged "
               "with the step before",
    .inputs = {"q_nope", "q_rope", "k_nope", "k_rope", "value", "mask",
               "pre_out", "prev_lse"},
    .required_inputs = 5,
    .attributes = {"seqlen", "scale", "causal"},
    .defaults = {{"mask", {}}, {"causal", {false}}},
    .evaluate = evaluate_ring_mla,
    .returns_log_sum_exp = true,
});

}  // namespace
}  // namespace optape
