#include <numeric>

#include "core/error.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

using Fill = Recipe::Fill;
using Transposes = std::pair<bool, bool>;

// Gives `a` and `b`, with the first of these orientations that fits.
void add_operands(Recipe& row, const Shape& a, const Shape& b, const Shape& out,
                  const std::vector<Transposes>& choices) {
  if (std::min({a.size(), b.size(), out.size()}) < 2)
    row.fail_to_fit("product");
  const auto side = [](const Shape& shape, bool second) {
    return shape[shape.size() - (second ? 1 : 2)];
  };
  std::vector<Transposes> fitting;
  for (const auto& [of_a, of_b] : choices) {
    if (side(a, of_a) == side(out, false) &&
        side(b, !of_b) == side(out, true) && side(a, !of_a) == side(b, of_b))
      fitting.emplace_back(of_a, of_b);
  }
  for (const std::string name : {"transpose_a", "transpose_b"}) {
    const std::optional<Value> given = row.override_of(name, {true});
    std::erase_if(fitting, [&](const Transposes& choice) {
      return given &&
             (to_string(*given) == "True") !=
                 (name == "transpose_a" ? choice.first : choice.second);
    });
  }
  if (fitting.empty()) row.fail_to_fit("product");
  row.input("a", 0);
  row.input("b", 1);
  if (fitting[0].first) row.add("transpose_a", {true});
  row.add("transpose_b", {fitting[0].second});
  row.note(fmt::format("A{} B{}{}", fitting[0].first ? "^T" : "",
                       fitting[0].second ? "^T" : "",
                       fitting.size() > 1 ? ", though the shapes allow another"
                                          : ", as the shapes show"));
  row.operations = 2 * static_cast<double>(element_count(out)) *
                   static_cast<double>(side(a, !fitting[0].first));
}

void product(Recipe& row) {
  const Shape b = row.shape(1);
  const bool first =
      b.size() == 2;  // Weights are usually [N, K], and batches [K, N].
  add_operands(row, row.shape(0), b, row.output_shape(),
               {{false, first}, {false, !first}, {true, false}, {true, true}});
  if (row.has(2)) row.input("bias", 2);
  const DType wide = is_float(row.dtype(0)) ? DType::kF32 : DType::kI32;
  row.add_dtype(row.output_dtype() == wide ? wide : row.dtype(0));
}

void transposed_product(Recipe& row) {
  const Shape a = row.shape(0, 3);
  const Shape out = row.output_shape();
  if (out.size() != 3) row.fail_to_fit("product");
  const bool rows_first = a[0] != row.shape(1, 3)[0];
  row.add("rows_first", {rows_first});
  row.note(rows_first ? "A is [M, B, K]" : "A is [B, M, K]");
  add_operands(row, {a[rows_first ? 0 : 1], a[2]}, row.shape(1),
               {out[1], out[0], out[2]}, {{false, false}, {false, true}});
}

// A scale in 64 bits is a float with flags for the hardware.
void add_scale(Recipe& row, const std::string& name, size_t input,
               const Shape& shape) {
  if (element_count(row.shape(input)) != element_count(shape))
    throw Unsupported("{} as {}, rather than {}", name,
                      to_string(row.shape(input)), to_string(shape));
  const bool is_packed = is_integral(row.dtype(input));
  if (is_packed) row.note(name + " holds floats");
  row.add(name, row.random(shape, is_packed ? DType::kF32 : row.dtype(input),
                           Fill::kScale));
}

void require_int8(const Recipe& row) {
  if (row.dtype(0) != DType::kI8 || row.dtype(1) != DType::kI8)
    throw Unsupported("{} times {}", name_of(row.dtype(0)),
                      name_of(row.dtype(1)));
}

void quantized_product(Recipe& row) {
  require_int8(row);
  const Shape out = row.output_shape();
  add_operands(row, row.shape(0), row.shape(1), out,
               {{false, false}, {false, true}});
  add_scale(row, "scale", 2,
            {element_count(row.shape(2)) == 1 ? 1 : out.back()});
  for (size_t i = 3; i < row.row().inputs.size(); ++i) {
    if (!row.has(i)) continue;
    const bool is_by_token = row.dtype(i) == DType::kF32 &&
                             row.shape(i) == Shape{out[out.size() - 2]};
    const std::string name = row.dtype(i) == DType::kI32 ? "bias"
                             : is_by_token               ? "token_scale"
                                                         : "offset";
    row.input(name, i, is_by_token ? Fill::kScale : Fill::kSigned);
    row.note(fmt::format("input {} is the {}", i, name));
  }
  if (row.output_dtype() == DType::kI32)
    throw Unsupported("a result that is not scaled");
  row.add_dtype(row.output_dtype());
}

// Returns [experts, columns].
Shape add_groups(Recipe& row, int64_t columns) {
  const Shape a = row.shape(0, 2);
  const int64_t experts = row.shape(1, 3)[0];
  add_operands(row, a, row.shape(1), {a[0], columns},
               {{false, false}, {false, true}});
  Shape ends = even_split(a[0], experts);
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  row.assume("group_ends", list_of(ends));
  return {experts, columns};
}

int64_t output_columns(const Recipe& row) {
  if (row.output_shape().size() != 2)
    throw Unsupported("groups along another axis than the rows");
  return row.output_shape()[1];
}

void grouped_product(Recipe& row) {
  const Shape by_expert = add_groups(row, output_columns(row));
  if (row.has(4) || row.has(5) || row.has(6) || row.dtype(0) != row.dtype(1))
    throw Unsupported("offsets, or weights of another type than the tokens");
  if (row.has(2)) row.input("bias", 2);
  if (row.has(3)) add_scale(row, "scale", 3, by_expert);
  if (row.has(8)) add_scale(row, "token_scale", 8, {row.shape(0)[0]});
  row.add_dtype(row.output_dtype());
}

void experts(Recipe& row) {
  const Shape x = row.shape(0, 2);
  const Shape w1 = row.shape(1, 3);
  const Shape ids = row.shape(3, 2);
  if (row.dtype(1) != DType::kI8 || row.dtype(2) != DType::kI8)
    throw Unsupported("weights that are not i8");
  if (w1[1] != x[1] || row.shape(2) != Shape{w1[0], w1[2] / 2, x[1]} ||
      ids[0] != x[0] || row.shape(6) != ids)
    throw InvalidCall(
        "its inputs are not x [T, H], w1 [E, H, I], w2 [E, I / 2, H], and ids "
        "and probs [T, k]");
  row.input("x", 0);
  row.input("w1", 1);
  row.input("w2", 2);
  row.add("experts", row.made(ids, row.dtype(3), [=](Generator& random) {
    Shape all;
    for (int64_t token = 0; token < ids[0]; ++token)
      std::ranges::copy(random_indices(random, ids[1], w1[0]),
                        std::back_inserter(all));
    return Tensor::from_integers(all);
  }));
  add_scale(row, "scale1", 4, {w1[0], w1[2]});
  add_scale(row, "scale2", 5, {w1[0], x[1]});
  row.input("probs", 6, Fill::kPositive);
  const bool counts =
      row.row().outputs.size() > 1 && !row.row().outputs[1].shape.empty();
  row.add_dtype(counts ? row.output_dtype(1) : DType::kI32);
  row.add("shape", list_of(counts && element_count(row.output_shape(1)) == w1[0]
                               ? row.output_shape(1)
                               : Shape{w1[0]}));
  row.note(
      fmt::format("all {} experts run on one device, so the time has no "
                  "exchange between ranks",
                  w1[0]));
  row.note("each expert is dq(x) w1, swiglu, dq, w2");
  row.operations = 3 * static_cast<double>(element_count(ids)) *
                   static_cast<double>(x[1] * w1[2]);
}

}  // namespace

void add_product_recipes(RecipeTable& table) {
  table["MatMulV2"] = table["BatchMatMulV2"] = product;
  table["TransposeBatchMatMul"] = transposed_product;
  table["QuantBatchMatmulV3"] = quantized_product;
  table["GroupedMatmul"] = grouped_product;
  table["GroupedMatmulSwigluQuant"] = [](Recipe& row) {
    require_int8(row);
    add_scale(row, "scale", 2, add_groups(row, 2 * output_columns(row)));
    add_scale(row, "token_scale", 3, {row.shape(0)[0]});
  };
  table["MoeTokenUnpermute"] = [](Recipe& row) {
    const int64_t count = element_count(row.shape(1));
    const int64_t tokens = element_count(slice(row.output_shape(), 0, -1));
    if (tokens == 0 || count == 0 || count % tokens != 0)
      row.fail_to_fit("number of choices");
    row.add("rows", row.random(row.shape(0, 2), row.dtype(0)));
    row.add("indices", row.indices({count}, row.dtype(1), row.shape(0)[0]));
    if (row.has(2)) row.input("probs", 2, Fill::kPositive);
    row.add("choices", {count / tokens});
  };
  table["DispatchFFNCombine"] = experts;
}

}  // namespace optape
