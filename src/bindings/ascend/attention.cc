// Operands are [tokens, heads, width], with their sequences end to end; or,
// where paged, [blocks, block size, heads, width].

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "bindings/ascend/ascend.h"
#include "bindings/functions/functions.h"
#include "core/error.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/offload.h"
#include "ops/order.h"
#include "ops/rearrange.h"

namespace optape {
namespace {

// Picks the tokens of one sequence from an operand.
using Pick = std::function<Tensor(const Tensor&)>;

Pick run_of(int64_t start, int64_t count) {
  return [=](const Tensor& tensor) { return tensor.narrow(0, start, count); };
}

Pick paged(const Tensor& blocks, Shape positions) {
  return [blocks, places = std::move(positions)](const Tensor& cache) {
    Tensor tokens = Tensor::empty(
        cache.dtype(), {std::ssize(places), cache.dim(2), cache.dim(3)});
    const int64_t size = cache.dim(1);
    const int64_t width = cache.dim(2) * cache.dim(3);
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      const int64_t block = places[i] / size < blocks.numel()
                                ? blocks.integer_at(places[i] / size)
                                : -1;
      if (block < 0 || block >= cache.dim(0))
        throw InvalidCall("key {} lies in no block", places[i]);
      cache.read((block * size + places[i] % size) * width, width,
                 cache.dtype(),
                 tokens.data() + i * width * size_of(cache.dtype()));
    }
    return tokens;
  };
}

Shape first_positions(int64_t count) {
  Shape positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

// The output as [queries, heads, width], and the log-sum-exp as [queries,
// heads].
Attended attend(const Lowering& call, const std::string& suffix,
                const Pick& queries, const Pick& keys,
                const AttentionOptions& options) {
  const auto joined = [&](const Pick& pick, const std::string& name) {
    Tensor own = pick(call.tensor(name + suffix)).move_axis(1, 0);
    if (!call.has(name + "_rope")) return own;
    return concatenate_tensors(
        {own, pick(call.tensor(name + "_rope")).move_axis(1, 0)}, -1,
        own.dtype());
  };
  Evaluator evaluator = call.evaluator();
  if (evaluator.offload != nullptr && !evaluator.offload->gives_log_sum_exp())
    evaluator.offload = nullptr;
  const Attended result =
      attention(evaluator, joined(queries, "q"), joined(keys, "k"),
                keys(call.tensor("value")).move_axis(1, 0), options);
  return {result.output.move_axis(0, 1), result.log_sum_exp.move_axis(0, 1)};
}

Attended joined(const std::vector<Attended>& parts) {
  Estimates outputs;
  Estimates sums;
  for (const Attended& part : parts) {
    outputs.push_back(part.output);
    sums.push_back(part.log_sum_exp);
  }
  if (parts.empty()) throw InvalidCall("there are no queries");
  return {concatenate_rows(outputs), concatenate_rows(sums)};
}

void require_total(const Shape& lengths, int64_t tokens,
                   std::string_view what) {
  if (std::reduce(lengths.begin(), lengths.end()) != tokens ||
      std::ranges::min(lengths) < 0)
    throw InvalidCall("the lengths {} are not those of {} {}",
                      to_string(lengths), tokens, what);
}

// Visits each query with its sequence, and the number of keys that it may see.
void for_each_query(
    const Lowering& call,
    const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  const Shape queries = call.integers("query_lengths");
  const Shape keys = call.integers("key_lengths");
  for (int64_t i = 0, token = 0; i < std::ssize(queries); ++i) {
    for (int64_t left = queries[i]; left-- > 0; ++token)
      visit(token, i, std::max<int64_t>(keys.at(i) - left, 0));
  }
}

Estimates lower_fused_attention(const Lowering& call) {
  const Shape queries = call.integers("query_lengths");
  const Shape keys = call.integers("key_lengths");
  require_total(queries, call.tensor("q").dim(0), "queries");
  const AttentionOptions options{call.real("scale"), call.flag("causal")
                                                         ? Causal::kBottomRight
                                                         : Causal::kNone};
  std::vector<Attended> parts;
  for (int64_t i = 0, query = 0, key = 0; i < std::ssize(queries);
       query += queries[i], key += keys.at(i), ++i) {
    if (queries[i] == 0) continue;
    parts.push_back(attend(call, "", run_of(query, queries[i]),
                           call.has("blocks")
                               ? paged(call.tensor("blocks").select(0, i),
                                       first_positions(keys.at(i)))
                               : run_of(key, keys.at(i)),
                           options));
  }
  const Attended whole = joined(parts);
  const std::string layout = call.text("layout", "TND");
  const auto laid_out = [&](const Estimate& rows, bool heads_first) {
    if (layout == "TND") return rows;
    const Estimate batched = rows.reshape(concatenate(
        {std::ssize(queries), queries[0]}, slice(rows.shape(), 1, 3)));
    return batched.move_axis(2, heads_first ? 0 : 1);
  };
  const Estimate sums = unspecified_without_keys(whole.log_sum_exp);
  return {laid_out(whole.output, layout == "NBSD"),
          laid_out(sums.reshape(concatenate(sums.shape(), {1})), false)};
}

Estimates lower_sparse_attention(const Lowering& call) {
  const Tensor indices = call.tensor("indices");
  std::vector<Attended> parts;
  for_each_query(call, [&](int64_t token, int64_t sequence, int64_t visible) {
    const Tensor own = indices.select(0, token);
    Shape positions;
    for (int64_t i = 0; i < own.numel(); ++i) {
      if (own.integer_at(i) >= 0 && own.integer_at(i) < visible)
        positions.push_back(own.integer_at(i));
    }
    parts.push_back(
        attend(call, "", run_of(token, 1),
               paged(call.tensor("blocks").select(0, sequence), positions),
               {call.real("scale")}));
  });
  return {joined(parts).output};
}

// Whether `chosen` are `count` of the best keys, as far as rounding can tell.
bool is_reachable(const Tensor& chosen, int64_t count,
                  const std::vector<double>& scores,
                  const std::vector<double>& budgets) {
  std::vector<bool> is_chosen(scores.size());
  for (int64_t i = 0; i < chosen.numel(); ++i) {
    const int64_t key = chosen.integer_at(i);
    if (i >= count ? key != -1
                   : key < 0 || key >= std::ssize(scores) || is_chosen[key])
      return false;
    if (i < count) is_chosen[key] = true;
  }
  double worst_in = Budget::kInFull;
  double best_out = -Budget::kInFull;
  for (size_t key = 0; key < scores.size(); ++key) {
    if (is_chosen[key])
      worst_in = std::min(worst_in, scores[key] + budgets[key]);
    if (!is_chosen[key])
      best_out = std::max(best_out, scores[key] - budgets[key]);
  }
  return worst_in >= best_out;
}

Estimates lower_indexer(const Lowering& call) {
  const Tensor q = call.tensor("q");
  const Tensor result =
      Tensor::full(DType::kI32, {q.dim(0), 1, call.integer("count")}, -1);
  const Tensor judged = call.judged(0);
  for_each_query(call, [&](int64_t token, int64_t sequence, int64_t visible) {
    const Tensor keys = paged(call.tensor("blocks").select(0, sequence),
                              first_positions(visible))(call.tensor("k"));
    const Tensor products =
        matmul(call.evaluator(), q.select(0, token),
               keys.select(1, 0).move_axis(0, 1), DType::kF32)
            .value.to(DType::kF64);
    std::vector<double> scores(visible);
    std::vector<double> budgets(visible);
    for (int64_t head = 0; head < q.dim(1); ++head) {
      const double weight = call.tensor("weights").select(0, token).at(head);
      for (int64_t key = 0; key < visible; ++key) {
        const double term =
            weight *
            std::max(0.0, products.data<double>()[head * visible + key]);
        scores[key] += term;
        // Each product may be stored in the type of the queries.
        budgets[key] +=
            std::max(unit_roundoff(q.dtype()), 0x1p-16) * std::abs(term);
      }
    }
    const int64_t count = std::min(visible, result.dim(2));
    const Tensor row = result.select(0, token);
    if (judged.defined() && judged.shape() == result.shape() &&
        is_reachable(judged.select(0, token), count, scores, budgets))
      return row.copy_from(judged.select(0, token));
    row.narrow(1, 0, count)
        .copy_from(rank_rows(Tensor::borrow(DType::kF64, {1, visible},
                                            {visible, 1}, scores.data()),
                             {.count = count})
                       .indices);
  });
  // The scores are only written if the kernel is asked to.
  return {Estimate::exact(result), {}};
}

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

}  // namespace

Estimates lower_ring_mla(const Lowering& call) {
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
        {exact(call, "pre_out"), exact(call, "prev_lse").move_axis(0, 1)},
        std::numbers::e);
  return {result.output,
          unspecified_without_keys(result.log_sum_exp).move_axis(0, 1)};
}

void add_ascend_attention(BindingTable& table) {
  table["RINGMLAPrefillKernel"] = lower_ring_mla;
  table["FusedInferAttentionScore"] = lower_fused_attention;
  table["SparseFlashAttention"] = lower_sparse_attention;
  table["LightningIndexer"] = lower_indexer;
}

}  // namespace optape
