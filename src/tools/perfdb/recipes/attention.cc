// Every operand is given as [tokens, heads, width] or, if paged, as [blocks,
// block size, heads, width], whatever order the row's axes have.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

using Fill = Recipe::Fill;

int64_t total(const Shape& lengths) {
  return std::reduce(lengths.begin(), lengths.end());
}

double inverse_root(int64_t width) {
  return 1 / std::sqrt(static_cast<double>(width));
}

double score_count(const Shape& queries, const Shape& keys) {
  return std::inner_product(queries.begin(), queries.end(), keys.begin(), 0.0,
                            std::plus(), [](int64_t a, int64_t b) {
                              return static_cast<double>(a) *
                                     static_cast<double>(b);
                            });
}

// The lengths of sequences that are packed into so many tokens.
Shape packed_lengths(Recipe& row, const std::string& column,
                     std::string_view what, int64_t tokens, int64_t count) {
  Shape lengths = row.runtime(column);
  if (lengths.empty()) {
    row.note(fmt::format("the {} {} are split evenly over {}", tokens, what,
                         counted(count, "sequence")));
    return even_split(tokens, count);
  }
  if (lengths.back() == tokens)
    std::adjacent_difference(lengths.begin(), lengths.end(), lengths.begin());
  if (std::ssize(lengths) != count || total(lengths) > tokens ||
      std::ranges::min(lengths) < 0 ||
      (what == "queries" && total(lengths) != tokens))
    throw InvalidCall("Runtime {} are not the lengths of {} in {} {}", column,
                      counted(count, "sequence"), tokens, what);
  return lengths;
}

// Gives the lengths and the block table. `usual` is the length where the row
// has none.
Shape add_pages(Recipe& row, size_t table, const Shape& cache,
                const Shape& queries, int64_t usual) {
  const Shape shape = row.shape(table, 2);
  const int64_t size = cache[1];
  if (shape[0] != std::ssize(queries) || size == 0)
    throw InvalidCall("its block table {} has no row for each sequence",
                      to_string(shape));
  Shape keys = row.runtime("actual_seq_lengths_kv_values");
  if (keys.empty()) {
    const Shape average = row.runtime("avg_seq_len");
    keys = queries;
    for (int64_t& length : keys)
      length = std::min(shape[1] * size,
                        std::max(length, average.empty() ? usual : average[0]));
    row.note(fmt::format("each sequence has {} keys{}", keys[0],
                         average.empty() ? "" : ", by avg_seq_len"));
  }
  if (keys.size() != queries.size() || std::ranges::max(keys) > shape[1] * size)
    throw InvalidCall("the key lengths {} do not fit its block table {}",
                      to_string(keys), to_string(shape));
  row.add("blocks", row.made(shape, row.dtype(table), [=](Generator& random) {
    Shape needs;
    for (const int64_t length : keys)
      needs.push_back((length + size - 1) / size);
    const Shape blocks = random_indices(random, total(needs), cache[0]);
    Shape entries(element_count(shape));
    for (int64_t i = 0, used = 0; i < shape[0]; used += needs[i++])
      std::copy_n(blocks.begin() + used, needs[i],
                  entries.begin() + i * shape[1]);
    return Tensor::from_integers(entries);
  }));
  row.add("query_lengths", list_of(queries));
  row.add("key_lengths", list_of(keys));
  return keys;
}

// A row's [blocks, size, heads * width] or [blocks or sequences, heads, size,
// width].
Shape paged_shape(const Shape& shape, int64_t heads) {
  if (shape.size() == 4) return {shape[0], shape[2], shape[1], shape[3]};
  if (shape.size() != 3 || heads == 0 || shape[2] % heads != 0)
    throw InvalidCall("{} is no paged cache", to_string(shape));
  return {shape[0], shape[1], heads, shape[2] / heads};
}

Shape add_queries(Recipe& row) {
  const Shape q = row.shape(0);
  const auto layout = row.row().runtime.find("input_layout");
  if ((q.size() != 3 && q.size() != 4) ||
      (layout != row.row().runtime.end() &&
       !layout->second.starts_with(q.size() == 3 ? "TND" : "BNSD")))
    throw Unsupported("queries that are neither TND nor BNSD");
  for (const size_t i : {0, 24}) {
    if (!row.has(i)) continue;
    const Shape own = row.shape(i, std::ssize(q));
    row.add(
        i == 0 ? "q" : "q_rope",
        row.random(q.size() == 3 ? own : Shape{own[0] * own[2], own[1], own[3]},
                   row.dtype(i), Fill::kPeaked));
  }
  const int64_t rope = q.size() == 4 && row.has(24) ? row.shape(24).back() : 0;
  row.assume("scale", {inverse_root(q.back() + rope)});
  if (q.size() == 4) {
    const Shape out = row.output_shape();
    row.add(
        "layout",
        {std::string(slice(out, 0, 2) == slice(q, 0, 2) && rope == 0 ? "BNSD"
                     : slice(out, 0, 2) == Shape{q[1], q[0]}         ? "NBSD"
                                                             : "BNSD")});
    return even_split(q[0] * q[2], q[0]);
  }
  const int64_t count = row.has(5)    ? element_count(row.shape(5))
                        : row.has(14) ? row.shape(14)[0]
                                      : 1;
  return packed_lengths(row, "actual_seq_lengths_values", "queries", q[0],
                        count);
}

void fused_attention(Recipe& row) {
  for (size_t i = 3; i < row.row().inputs.size(); ++i) {
    if (row.has(i) && std::ranges::count(Shape{4, 5, 6, 14, 24, 25}, i) == 0)
      throw Unsupported("input {}", i);
  }
  const Shape mode = row.runtime("sparse_mode");
  if (row.has(4) && !mode.empty() && mode[0] != 0 && mode[0] != 3)
    throw Unsupported("sparse mode {}", mode[0]);
  const Shape queries = add_queries(row);
  const Shape q = row.shape(0);
  const Shape k = row.shape(1);
  if (k.size() < 3 || q.back() == 0)
    throw InvalidCall("its keys are {}", to_string(k));
  const bool is_paged = row.has(14);
  const auto laid_out = [&](size_t i) {
    const Shape own = row.shape(i, std::ssize(k));
    if (is_paged) return paged_shape(own, k.back() / q.back());
    return own.size() == 4 ? Shape{own[0] * own[2], own[1], own[3]} : own;
  };
  for (const size_t i : {1, 2, 25}) {
    if (i < 3 || row.has(i))
      row.add(i == 1   ? "k"
              : i == 2 ? "value"
                       : "k_rope",
              row.random(laid_out(i), row.dtype(i)));
  }
  const Shape cache = laid_out(1);
  const Shape keys = is_paged ? add_pages(row, 14, cache, queries, cache[1])
                     : k.size() == 4
                         ? even_split(cache[0], std::ssize(queries))
                         : packed_lengths(row, "actual_seq_lengths_kv_values",
                                          "keys", k[0], std::ssize(queries));
  if (!is_paged) {
    row.add("query_lengths", list_of(queries));
    row.add("key_lengths", list_of(keys));
  }
  row.assume("causal", {row.has(4)});
  row.operations =
      2 * score_count(queries, keys) *
      static_cast<double>(q[1] * (q.back() + laid_out(2).back() +
                                  (row.has(24) ? row.shape(24).back() : 0)));
}

// Of the indexer and of sparse attention, whose caches have one head.
std::pair<Shape, Shape> add_sparse_pages(Recipe& row, size_t table) {
  const Shape cache = row.shape(1, 4);
  const int64_t count = row.shape(table, 2)[0];
  if (cache[2] != 1) throw Unsupported("several heads of keys");
  const Shape queries = packed_lengths(row, "actual_seq_lengths_values",
                                       "queries", row.shape(0, 3)[0], count);
  row.input("q", 0, Fill::kPeaked);
  row.input("k", 1);
  return {queries,
          add_pages(row, table, cache, queries,
                    std::max<int64_t>(cache[0] / count, 1) * cache[1])};
}

void sparse_attention(Recipe& row) {
  const std::pair<Shape, Shape> lengths = add_sparse_pages(row, 4);
  const Shape shape = row.shape(3, 3);
  const Shape q = row.shape(0);
  if (shape[0] != q[0] || shape[1] != 1)
    throw InvalidCall("its indices {} are not [tokens, 1, k]",
                      to_string(shape));
  if (const Shape block = row.runtime("sparse_block_size");
      !block.empty() && block[0] != 1)
    throw Unsupported("indices of blocks");
  const Shape valid = row.runtime("sparse_indices_valid_count");
  const int64_t most = valid.empty() ? shape[2] : std::min(valid[0], shape[2]);
  row.input("value", 2);
  row.add("q_rope", row.random(row.shape(7, 3), row.dtype(7), Fill::kPeaked));
  row.add("k_rope", row.random(row.shape(8, 4), row.dtype(8)));
  row.add("indices", row.made(shape, row.dtype(3), [=](Generator& random) {
    Shape all;
    for (size_t i = 0; i < lengths.first.size(); ++i) {
      for (int64_t left = lengths.first[i]; left-- > 0;) {
        const int64_t visible = std::max<int64_t>(lengths.second[i] - left, 0);
        Shape own = random_indices(random, std::min(most, visible), visible);
        own.resize(shape[2], -1);
        std::ranges::copy(own, std::back_inserter(all));
      }
    }
    return Tensor::from_integers(all);
  }));
  row.note("each query's indices are spread over the keys that it may see");
  row.assume("scale", {inverse_root(q[2] + row.shape(7)[2])});
  row.operations = 2 * static_cast<double>(q[0] * q[1] * most) *
                   static_cast<double>(2 * q[2] + row.shape(7)[2]);
}

void indexer(Recipe& row) {
  const auto [queries, keys] = add_sparse_pages(row, 5);
  if (row.output_shape().empty() || row.shape(2) != slice(row.shape(0), 0, 2))
    row.fail_to_fit("choice of keys");
  row.input("weights", 2);
  row.add("count", {row.output_shape().back()});
  row.note(
      "chosen keys come in any order, and then -1; their scores are not "
      "written");
  row.operations = 2 * score_count(queries, keys) *
                   static_cast<double>(row.shape(0)[1] * row.shape(0)[2]);
}

// A 3-D mask has a tile for each sequence.
std::pair<Shape, Shape> ring_lengths(Recipe& row, int64_t queries,
                                     int64_t keys) {
  constexpr int64_t kPiece = 512;
  const std::optional<Value> pieces = row.override_of("pieces", {true});
  if (!pieces || to_string(*pieces) != "True") {
    const int64_t count =
        row.has(5) && row.shape(5).size() == 3 ? row.shape(5)[0] : 1;
    return {even_split(queries, count), even_split(keys, count)};
  }
  Shape lengths(queries / kPiece, kPiece);
  if (queries % kPiece != 0) lengths.push_back(queries % kPiece);
  return {lengths,
          keys == queries ? lengths : even_split(keys, std::ssize(lengths))};
}

void ring(Recipe& row) {
  const Words names = {"q_nope", "q_rope", "k_nope", "k_rope", "value"};
  for (size_t i = 0; i < names.size(); ++i)
    row.add(names[i], row.random(row.shape(i, 3), row.dtype(i),
                                 i < 2 ? Fill::kPeaked : Fill::kSigned));
  const Shape q = row.shape(0);
  const bool merges = row.has(13) || row.has(14);
  // A kernel that writes into `pre_out` is profiled with no outputs.
  const std::vector<RowSlot>& outputs = row.row().outputs;
  if (row.has(13) && (outputs.empty() || outputs[0].shape.empty())) {
    row.set_output(0, row.shape(13), row.dtype(13));
    row.set_output(1, row.shape(14), row.dtype(14));
  }
  if (row.has(5)) {
    const Shape shape = row.shape(5);
    if (shape.size() < 2)
      throw InvalidCall("its mask {} is no tile", to_string(shape));
    row.add("mask",
            row.made(shape, row.dtype(5),
                     [shape, hidden = row.dtype(5) == DType::kBF16
                                          ? 1.0F
                                          : -10000.0F](Generator&) {
                       Tensor tile = Tensor::full(DType::kF32, shape, 0);
                       for (int64_t i = 0; i < tile.numel(); ++i)
                         tile.data<float>()[i] =
                             i % shape.back() >
                                     i / shape.back() % shape[shape.size() - 2]
                                 ? hidden
                                 : 0;
                       return tile;
                     }));
  }
  const auto [queries, keys] = ring_lengths(row, q[0], row.shape(2)[0]);
  if (merges) {
    row.input("pre_out", 13);
    // Near the new one, so that both sides of the merge count.
    row.add("prev_lse",
            row.made(row.shape(14, 2), row.dtype(14),
                     [count = element_count(row.shape(14)),
                      usual = std::log(keys[0] + 1) + 2](Generator& random) {
                       Tensor sums = Tensor::empty(DType::kF64, {count});
                       for (double& sum : std::span(sums.data<double>(), count))
                         sum = usual + 4 * random.uniform() - 2;
                       return sums;
                     }));
    if (to_string(row.assume("in_place", {true})) == "True") {
      row.writes("pre_out");
      row.writes("prev_lse");
    }
  }
  row.assume("seqlen", queries == keys && !merges
                           ? list_of(queries)
                           : Value{List{list_of(queries), list_of(keys)}});
  row.assume("causal", {row.has(5)});
  row.assume("scale", {inverse_root(q[2] + row.shape(1)[2])});
  row.operations =
      2 * score_count(queries, keys) *
      static_cast<double>(q[1] * (q[2] + row.shape(1)[2] + row.shape(4)[2]));
}

}  // namespace

void add_attention_recipes(RecipeTable& table) {
  table["FusedInferAttentionScore"] = fused_attention;
  table["SparseFlashAttention"] = sparse_attention;
  table["LightningIndexer"] = indexer;
  table["RINGMLAPrefillKernel"] = ring;
}

}  // namespace optape
