#include "ops/matmul.h"
#include "core/error.h"
#include "ops/schema.h"

namespace optape {
namespace {

// Whether an operand's shape counts bytes or blocks, and not values.
bool has_packed_operand(const Lowering& call) {
  return call.has("a_format") || call.has("b_format") ||
         is_packed(call.layout("a").dtype) || is_packed(call.layout("b").dtype);
}

bool is_quantised(const Lowering& call) {
  return has_packed_operand(call) ||
         std::ranges::any_of(
             Words{"a_scale", "b_scale", "a_zero_point", "b_zero_point"},
             [&](const std::string& name) { return call.has(name); });
}

Estimates evaluate_matmul(const Lowering& call) {
  Evaluator evaluator = call.evaluator();
  const Tensor a = call.tensor("a");
  if (const std::optional<DType> accumulator = call.dtype("accumulator")) {
    if (*accumulator == a.dtype() && size_of(a.dtype()) == 2) {
      evaluator.numerics = evaluator.numerics.with(Setting::kAccumulate16);
    } else if (size_of(*accumulator) <
               std::max<int64_t>(4, size_of(a.dtype()))) {
      throw Unsupported("summing {} in {}", name_of(a.dtype()),
                        name_of(*accumulator));
    }
  }
  const auto operand = [&](const std::string& name) {
    const Tensor tensor = call.tensor(name);
    return call.flag("transpose_" + name) ? tensor.move_axis(-2, -1) : tensor;
  };
  const Tensor left = operand("a");
  const Tensor right = operand("b");
  const Quantisation of_a =
      quantisation_of(call, "a_", left, call.flag("transpose_a"));
  const Quantisation of_b =
      quantisation_of(call, "b_",
                      right.rank() > 1 ? right.move_axis(-1, -2) : right,
                      !call.flag("transpose_b"))
          .transposed();
  DType dtype = stored_type(call, "a");
  if (!is_float(dtype) && !call.recorded_dtype() && is_quantised(call))
    dtype = DType::kF32;
  return {matmul(evaluator, left, right, dtype,
                 {.alpha = call.real("alpha", 1),
                  .addend = call.optional_tensor("addend"),
                  .beta = call.real("beta", 1),
                  .of_a = of_a,
                  .of_b = of_b,
                  .accumulates_fast = call.flag("fast_accum"),
                  .judged = call.judged(0)})};
}

Shape matmul_shape(const Lowering& call) {
  const auto operand = [&](const std::string& name) {
    Shape shape = call.shape(name);
    if (shape.size() > 1 && call.flag("transpose_" + name))
      std::swap(shape.back(), shape[shape.size() - 2]);
    return shape;
  };
  const Shape a = operand("a");
  const Shape b = operand("b");
  if (a.empty() || b.empty() ||
      (a.back() != b[b.size() == 1 ? 0 : b.size() - 2] &&
       !has_packed_operand(call))) {
    throw InvalidCall("matmul: shapes {} and {} cannot be multiplied",
                      to_string(a), to_string(b));
  }
  const auto batch = [](const Shape& shape) {
    return shape.size() > 2 ? slice(shape, 0, -2) : Shape();
  };
  Shape shape = broadcast_shapes(batch(a), batch(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

// Scaled codes give f32, and other narrow integers give i32.
DType matmul_type(const Lowering& call) {
  const DType dtype = call.layout("a").dtype;
  if (holds_codes(dtype) && is_quantised(call)) return DType::kF32;
  return is_integral(dtype) && size_of(dtype) < 4 ? DType::kI32 : dtype;
}

std::optional<Value> zero_addend(const Lowering& call,
                                 const std::string& name) {
  if (name != "addend") return std::nullopt;
  const DType dtype = call.recorded_dtype().value_or(matmul_type(call));
  return Value{TensorValue::of(Tensor::full(dtype, matmul_shape(call), 0))};
}

const bool kHasMatmul = add_op({
    .name = "matmul",
    .summary = "`alpha * a @ b + beta * addend`, with NumPy's rules for "
               "vectors and batches",
    .inputs = {"a", "b", "addend"},
    .required_inputs = 2,
    .attributes = {"alpha", "beta", "transpose_a", "transpose_b", "accumulator",
                   "a_scale", "b_scale", "a_format", "b_format", "a_zero_point",
                   "b_zero_point", "a_offset", "b_offset", "a_global_scale",
                   "b_global_scale", "scale_format", "scale_layout",
                   "group_size", "fast_accum"},
    .defaults = {{"alpha", {1.0}},
                 {"beta", {1.0}},
                 {"transpose_a", {false}},
                 {"transpose_b", {false}}},
    .evaluate = evaluate_matmul,
    .shape_rule = matmul_shape,
    .type_rule = matmul_type,
    .default_rule = zero_addend,
    .dimensions = {"M", "K", "N"},
    .minor_dimensions = {"batch"},
    .kernel_parameters = {"a", "b"},
});

}  // namespace
}  // namespace optape
