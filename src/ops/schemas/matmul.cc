#include "ops/matmul.h"
#include "core/error.h"
#include "ops/schema.h"

namespace optape {
namespace {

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
  const auto scale = [&](const std::string& name) {
    const Tensor tensor = call.optional_tensor(name + "_scale");
    return tensor.defined() && tensor.rank() == 2 &&
                   call.flag("transpose_" + name)
               ? tensor.move_axis(0, 1)
               : tensor;
  };
  return {matmul(evaluator, operand("a"), operand("b"), stored_type(call, "a"),
                 {.alpha = call.real("alpha", 1),
                  .addend = call.optional_tensor("addend"),
                  .beta = call.real("beta", 1),
                  .a_scale = scale("a"),
                  .b_scale = scale("b"),
                  .group_size = call.integer("group_size", 0),
                  .accumulates_fast = call.flag("fast_accum")})};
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
      a.back() != b[b.size() == 1 ? 0 : b.size() - 2]) {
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

// Scaled 8-bit operands give f32, and other narrow integers give i32.
DType matmul_type(const Lowering& call) {
  const DType dtype = call.layout("a").dtype;
  if (size_of(dtype) == 1 && (call.has("a_scale") || call.has("b_scale")))
    return DType::kF32;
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
                   "a_scale", "b_scale", "group_size", "fast_accum"},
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
