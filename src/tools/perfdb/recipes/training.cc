// The kernels that only training runs: gradients, the attention that saves its
// statistics for them, and the steps of optimisers.

#include <cmath>

#include "core/error.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

using Fill = Recipe::Fill;

// The statistics of attention repeat each value so often.
constexpr int64_t kLanes = 8;

// The statistics are [batch, heads, queries, 8]. The operands are given with
// the axes of `layout`: B, S, N and D for the batch, the tokens, the heads and
// a head's width. A row may have merged the last two.
void add_attention_operands(Recipe& row, const Shape& statistics, size_t mask) {
  const Shape q = row.shape(0);
  if (statistics.size() != 4 || statistics[3] != kLanes || q.size() < 3 ||
      q.size() > 4 || element_count(statistics) == 0)
    throw Unsupported("packed sequences, or statistics {}",
                      to_string(statistics));
  const auto [batch, heads, queries] =
      std::tuple(statistics[0], statistics[1], statistics[2]);
  const int64_t width = q.size() == 4 ? q[3] : q[2] / heads;
  const std::string layout =
      q.size() == 4 && slice(q, 0, 3) == slice(statistics, 0, 3) ? "BNSD"
      : q[0] == batch && q[1] == queries                         ? "BSND"
                                                                 : "SBND";
  if (element_count(q) != batch * heads * queries * width || width == 0)
    row.fail_to_fit("layout");
  for (const size_t i : {0, 1, 2}) {
    row.add(Words{"q", "k", "v"}[i],
            row.random(row.shape(i, std::ssize(q)), row.dtype(i),
                       i == 0 ? Fill::kPeaked : Fill::kSigned));
  }
  const int64_t key_heads =
      q.size() == 3 ? row.shape(1)[2] / width : row.shape(1)[layout.find('N')];
  const int64_t keys = row.shape(1)[layout.find('S')];
  if (key_heads == 0 || heads % key_heads != 0)
    row.fail_to_fit("number of heads");
  row.add("layout", {layout});
  row.note("layout=" + layout);
  row.add("heads", list_of({heads, key_heads}));
  row.assume("causal", {row.has(mask)});
  row.assume("scale", {1 / std::sqrt(static_cast<double>(width))});
  row.operations =
      4 * static_cast<double>(element_count(q)) * static_cast<double>(keys);
}

void refuse_other_inputs(const Recipe& row, const Shape& modelled) {
  for (size_t i = 3; i < row.row().inputs.size(); ++i) {
    if (row.has(i) && std::ranges::count(modelled, i) == 0)
      throw Unsupported("input {}", i);
  }
}

void flash_attention(Recipe& row) {
  constexpr size_t kMask = 6;
  refuse_other_inputs(row, {kMask});
  add_attention_operands(row, row.output_shape(0), kMask);
}

// The profiler leaves out the optional inputs before the mask that were absent.
void flash_attention_gradient(Recipe& row) {
  size_t first = 4;
  while (first < row.row().inputs.size() &&
         !(row.has(first) && row.dtype(first) == DType::kF32 &&
           row.shape(first).back() == kLanes))
    ++first;
  const Shape statistics = row.shape(first);
  const size_t mask = first - 1;
  const bool has_mask =
      mask > 3 && row.has(mask) && is_integral(row.dtype(mask));
  const auto slot = static_cast<int64_t>(first);
  refuse_other_inputs(
      row, {3, has_mask ? slot - 1 : slot, slot, slot + 1, slot + 3});
  add_attention_operands(row, statistics, has_mask ? mask : first + 2);
  row.input("gradient", 3);
  // They are of the size that a forward pass gives, and any values would do.
  for (const auto& [name, low] :
       {std::pair{"softmax_max", 4.0}, {"softmax_sum", 2.0}}) {
    row.add(name,
            row.made(statistics, DType::kF32,
                     [statistics, low = low](Generator& random) {
                       return random_tensor(
                                  DType::kF32,
                                  concatenate(slice(statistics, 0, 3), {1}),
                                  Distribution::uniform(low, 2 * low),
                                  random.next())
                           .expand(statistics);
                     }));
  }
  row.input("out", first + 3);
  row.operations *= 2.5;
}

// The inputs are one or two lists and then a scalar. An output is flattened.
void each_of_list(Recipe& row, bool has_second_list) {
  const size_t count = row.row().outputs.size();
  List first;
  List second;
  for (size_t i = 0; i < count; ++i) {
    const Shape shape = row.output_shape(i);
    if (element_count(row.shape(i)) != element_count(shape))
      row.fail_to_fit("list");
    first.push_back(row.random(shape, row.dtype(i)));
    if (has_second_list)
      second.push_back(row.random(shape, row.dtype(count + i)));
    row.operations += static_cast<double>(element_count(shape));
  }
  row.add("xs", {first});
  if (has_second_list) row.add("ys", {second});
  row.assume("scalar", {0.75});
}

}  // namespace

void add_training_recipes(RecipeTable& table) {
  table["FlashAttentionScore"] = flash_attention;
  table["FlashAttentionScoreGrad"] = flash_attention_gradient;
  table["RmsNormGrad"] = [](Recipe& row) {
    row.input("gradient", 0);
    row.input("x", 1);
    row.input("rstd", 2, Fill::kPositive);
    row.input("gamma", 3);
  };
  table["SwiGluGrad"] = table["ReluGrad"] = [](Recipe& row) {
    row.input("gradient", 0);
    row.input("x", 1);
  };
  table["RotaryPositionEmbeddingGrad"] = [](Recipe& row) {
    row.input("gradient", 0);
    row.input("cos", 1);
    row.input("sin", 2);
    if (row.has(3)) row.input("x", 3);
    row.note("it pairs the halves of the last axis");
  };
  table["AxpyV2"] = [](Recipe& row) {
    row.input("x", 0);
    row.input("y", 1);
    row.assume("scalar", {0.75});
  };
  table["ForeachAddList"] = [](Recipe& row) { each_of_list(row, true); };
  table["ForeachMulScalar"] = [](Recipe& row) { each_of_list(row, false); };
}

}  // namespace optape
