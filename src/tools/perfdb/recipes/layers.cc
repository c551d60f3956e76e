#include <bit>

#include "core/error.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

using Fill = Recipe::Fill;

// Of the sets of so many axes that fit, the one of the last axes.
void reduction(Recipe& row, int64_t count) {
  const Shape x = row.shape(0);
  const Shape out = row.output_shape();
  row.input("x", 0);
  row.operations = static_cast<double>(element_count(x));
  for (uint32_t set = (1U << x.size()) - 1; set > 0; --set) {
    if (count > 0 && std::popcount(set) != count) continue;
    Shape axes;
    Shape kept = x;
    Shape dropped;
    for (int64_t axis = 0; axis < std::ssize(x); ++axis) {
      const bool reduces = (set >> axis & 1) != 0;
      (reduces ? axes : dropped).push_back(reduces ? axis : x[axis]);
      if (reduces) kept[axis] = 1;
    }
    if (out != kept && out != dropped && !(dropped.empty() && out == Shape{1}))
      continue;
    row.assume("axes", list_of(axes));
    return row.add("keepdims", {out == kept});
  }
  row.fail_to_fit("set of axes");
}

void along_last_axis(Recipe& row) {
  row.input("x", 0, Fill::kPeaked);
  row.assume("axis", {int64_t{-1}});
}

void add_angles(Recipe& row, size_t first) {
  row.input("cos", first);
  row.input("sin", first + 1);
}

void kv_cache(Recipe& row) {
  row.input("kv", 0);
  row.input("gamma", 1);
  add_angles(row, 2);
  for (size_t i = 7; i < row.row().inputs.size(); ++i) {
    if (row.has(i)) throw Unsupported("a quantised cache");
  }
  const Shape cache = row.shape(5, 4);
  const int64_t tokens = element_count(slice(row.shape(0, 4), 0, -1));
  if (element_count(row.shape(4)) != tokens)
    throw Unsupported("anything but a slot for each token");
  row.add("slots", row.indices({tokens}, row.dtype(4),
                               element_count(slice(cache, 0, -1))));
  row.input("rope_cache", 5);
  row.input("latent_cache", 6);
  row.writes("rope_cache");
  row.writes("latent_cache");
  row.assume("eps", {1e-5});
}

void split_qkv(Recipe& row) {
  const int64_t tokens = row.shape(0, 2)[0];
  const Shape table = row.shape(1);
  const Shape widths = {element_count(slice(row.output_shape(0), 1, 9)),
                        element_count(slice(row.output_shape(1), 1, 9))};
  const int64_t size = table.empty() ? 0 : table.back();
  if (size == 0 || size % 2 != 0 || widths[0] % size != 0 ||
      widths[1] % size != 0)
    throw Unsupported("a table that is not as wide as a head");
  const int64_t rows = element_count(table) / size;
  row.input("qkv", 0);
  row.add("table", row.random({rows, size}, row.dtype(1)));
  row.add("positions", row.indices({tokens}, DType::kI64, rows));
  for (const char* name : {"q_gamma", "k_gamma"})
    row.add(name, row.random({size}, row.dtype(0)));
  row.add("widths", list_of(widths));
  row.note(fmt::format(
      "heads are {} wide, as the table is, and the norms have weights", size));
  row.assume("eps", {1e-6});
}

void gating(Recipe& row) {
  const Shape x = row.shape(0, 2);
  const Shape out = row.output_shape();
  if (out.size() != 2 || out[0] != x[0] || out[1] > x[1])
    row.fail_to_fit("choice of experts");
  row.input("x", 0);
  if (row.has(1)) row.input("bias", 1);
  row.add("count", {out[1]});
  row.note(
      "scores are sigmoids, the experts form one group, and the chosen weights "
      "add up to 1");
}

void add_norms(RecipeTable& table) {
  table["RmsNorm"] = [](Recipe& row) {
    row.input("x", 0);
    row.input("gamma", 1);
    row.assume("eps", {1e-6});
  };
  table["AddRmsNormBias"] = [](Recipe& row) {
    row.input("x1", 0);
    row.input("x2", 1);
    row.input("gamma", 2);
    if (row.has(3)) row.input("beta", 3);
    row.assume("eps", {1e-6});
  };
  table["LayerNormV3"] = [](Recipe& row) {
    row.input("x", 0);
    row.input("gamma", 1);
    row.input("beta", 2);
    row.add_dtype(row.row().outputs.size() > 1 ? row.output_dtype(1)
                                               : DType::kF32);
    row.assume("eps", {1e-5});
  };
  table["KvRmsNormRopeCache"] = kv_cache;
  table["split_qkv_rmsnorm_rope_kernel"] = split_qkv;
}

}  // namespace

void add_layer_recipes(RecipeTable& table) {
  add_norms(table);
  table["ReduceSum"] = [](Recipe& row) {
    reduction(row,
              row.row().inputs.size() > 1 ? element_count(row.shape(1)) : 0);
  };
  table["ArgMaxV2"] = [](Recipe& row) {
    reduction(row, 1);
    row.add_dtype(row.output_dtype());
  };
  table["ArgMaxWithValue"] = table["ArgMaxV2"];
  table["LpNormV2"] = [](Recipe& row) {
    reduction(row, 0);
    row.assume("p", {2.0});
  };
  table["Cumsum"] = table["SoftmaxV2"] = table["LogSoftmaxV2"] =
      along_last_axis;
  table["Sort"] = [](Recipe& row) {
    row.input("x", 0);
    row.add_dtype(row.output_dtype(1));
    row.note("it sorts the last axis, descending");
  };
  table["TopKV2"] = [](Recipe& row) {
    if (row.output_shape().empty()) row.fail_to_fit("choice of elements");
    row.input("x", 0);
    row.add("count", {row.output_shape().back()});
    row.add_dtype(row.output_dtype(1));
    row.note("it gives the largest of the last axis, sorted");
  };
  table["MoeGatingTopK"] = gating;
  table["RotaryPositionEmbedding"] = [](Recipe& row) {
    row.input("x", 0);
    add_angles(row, 1);
    row.note("it pairs the halves of the last axis");
  };
  table["SwiGlu"] =
      table["DynamicQuant"] = [](Recipe& row) { row.input("x", 0); };
  table["AscendQuantV2"] = [](Recipe& row) {
    row.input("x", 0, Fill::kPeaked);
    // So that the results span the range of i8.
    row.add("scale",
            row.made(row.shape(1), row.dtype(1),
                     [count = element_count(row.shape(1))](Generator& random) {
                       Shape scales(count);
                       for (int64_t& scale : scales)
                         scale = 8 + random.below(40);
                       return Tensor::from_integers(scales);
                     }));
    if (row.has(2)) row.input("offset", 2, Fill::kPeaked);
    row.note("results are rounded to the nearest, and saturate");
  };
  table["InterleaveRope"] = [](Recipe& row) {
    row.add("x", row.random(row.shape(0, 4), row.dtype(0)));
    add_angles(row, 1);
  };
}

}  // namespace optape
