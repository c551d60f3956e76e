#include "bindings/mslk/products.h"

#include "core/error.h"
#include "ops/matmul.h"

namespace optape {
namespace {

// FBGEMM, where these operators began, named their parameters otherwise.
Tensor tensor_at(const Lowering& call, size_t place) {
  const Arguments& arguments = call.call().arguments;
  if (place >= arguments.size())
    throw Unsupported("a call of {} arguments", arguments.size());
  return call.tensor(arguments[place].name);
}

// x [..., K], w [N, K], and a scale for each row of either.
Estimates lower_fp8_rowwise(const Lowering& call) {
  const Tensor x = tensor_at(call, 0);
  const Tensor of_rows = tensor_at(call, 2);
  const Tensor of_columns = tensor_at(call, 3);
  const Shape rows = slice(x.shape(), 0, -1);
  Evaluator evaluator = call.evaluator();
  evaluator.numerics = evaluator.numerics.with(Setting::kFp8Accumulator);
  const Estimate product =
      matmul(evaluator, x.reshape({element_count(rows), x.dim(-1)}),
             tensor_at(call, 1).move_axis(0, 1), DType::kBF16,
             {.addend = call.optional_tensor("bias"),
              .stores_product = call.has("bias"),
              .of_a = {.scale = of_rows.reshape({of_rows.numel()})},
              .of_b = {.scale = of_columns.reshape({of_columns.numel()})},
              .accumulates_fast = call.flag("use_fast_accum", true)});
  return {product.reshape(concatenate(rows, {product.shape().back()}))};
}

// x [..., K], w [N, K / 2] of signed codes, and scales and offsets [groups, N].
Estimates lower_int4_rowwise(const Lowering& call) {
  return {matmul(call.evaluator(), tensor_at(call, 0),
                 tensor_at(call, 1).move_axis(0, 1), DType::kBF16,
                 {.of_b = {.format = DType::kI4x2,
                           .scale = tensor_at(call, 2),
                           .offset = tensor_at(call, 3)}})};
}

}  // namespace

void add_mslk_products(BindingTable& table) {
  table["mslk.f8f8bf16_rowwise"] = table["fbgemm.f8f8bf16_rowwise"] =
      lower_fp8_rowwise;
  table["mslk.bf16i4bf16_rowwise"] = lower_int4_rowwise;
}

}  // namespace optape
