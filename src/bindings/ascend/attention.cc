// Operands are [tokens, heads, width], with their sequences end to end; or,
// where paged, [blocks, block size, heads, width].

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "bindings/ascend/ascend.h"
#include "core/error.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/order.h"
#include "ops/packed_attention.h"
#include "ops/rearrange.h"
#include "ops/schema.h"

namespace optape {
namespace {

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

}  // namespace

void add_ascend_attention(BindingTable& table) {
  table["RINGMLAPrefillKernel"] = op_named("ring_mla").evaluate;
  table["FusedInferAttentionScore"] = lower_fused_attention;
  table["SparseFlashAttention"] = lower_sparse_attention;
  table["LightningIndexer"] = lower_indexer;
}

}  // namespace optape
