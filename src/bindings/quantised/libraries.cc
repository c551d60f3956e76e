#include "bindings/quantised/quantised.h"
#include "core/error.h"

namespace optape {
namespace {

const BindingTable& library_operators() {
  static const BindingTable all = [] {
    BindingTable table;
    add_mslk_products(table);
    add_quantised_layers(table);
    return table;
  }();
  return all;
}

std::string without_overload(const std::string& op) {
  return op.substr(0, op.rfind('.'));
}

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

bool is_quantised_library_operator(const Call& call) {
  return library_operators().contains(without_overload(call.op));
}

Estimates lower_quantised_library_operator(const Call& call,
                                           const Evaluator& evaluator,
                                           const Arguments& judged) {
  const Lowering lowering(call, evaluator, judged);
  Estimates estimates =
      library_operators().at(without_overload(call.op))(lowering);
  lowering.require_all_read();
  return estimates;
}

}  // namespace optape
