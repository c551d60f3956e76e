#include "ops/matmul.h"

#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "core/error.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"

namespace optape {
namespace {

DType product_type(const Lowering& call, const Tensor& left) {
  if (is_complex(left.dtype())) throw Unsupported("complex numbers");
  return call.dtype("out_dtype").value_or(left.dtype());
}

Binding product(std::string_view left, std::string_view right) {
  return [=](const Lowering& call) -> Estimates {
    const Tensor a = call.tensor(left);
    return {
        matmul(call.evaluator(), a, call.tensor(right), product_type(call, a))};
  };
}

Binding product_plus_self(std::string_view left, std::string_view right) {
  return [=](const Lowering& call) -> Estimates {
    const Tensor a = call.tensor(left);
    const DType dtype = product_type(call, a);
    const auto scalar = [&](std::string_view name) {
      return is_integral(dtype) ? converted(call.tensor(name), dtype).at(0)
                                : call.real(name);
    };
    MatmulOptions options{scalar("alpha"), call.tensor("self"), scalar("beta")};
    // The CPU's GEMM scales in f32, but its GEMV and its empty product do not.
    options.stores_scalings = call.ran_on_cpu() &&
                              (right == "vec" || a.dim(-1) == 0) &&
                              (options.alpha != 1 || options.beta != 1);
    return {matmul(call.evaluator(), a, call.tensor(right), dtype, options)};
  };
}

Estimates lower_linear(const Lowering& call) {
  const Tensor input = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  // Unless the input folds into one matrix, the bias is a second kernel.
  return {matmul(call.evaluator(), input,
                 weight.rank() == 2 ? weight.move_axis(0, 1) : weight,
                 product_type(call, input),
                 {.addend = call.optional_tensor("bias"),
                  .stores_product = input.rank() != 2})};
}

Estimates lower_int_mm(const Lowering& call) {
  return {matmul(call.evaluator(), call.tensor("self"), call.tensor("mat2"),
                 DType::kI32)};
}

Estimates lower_int8_weights(const Lowering& call) {
  const Tensor self = call.tensor("self");
  const Estimate sums =
      matmul(call.evaluator(), self, call.tensor("mat2").move_axis(0, 1),
             self.dtype());
  return {elementwise(call.evaluator(), "mul",
                      {sums, Estimate::exact(call.tensor("scales"))},
                      self.dtype())};
}

// (a @ b) * scale_a * scale_b + bias, with one scale for each tensor, or for
// each row of `a` and column of `b`.
Estimates lower_scaled_mm(const Lowering& call) {
  const Tensor a = call.tensor("self");
  const Tensor b = call.tensor("mat2");
  const DType dtype = call.dtype("out_dtype").value_or(a.dtype());
  Evaluator evaluator = call.evaluator();
  if (call.flag("use_fast_accum") &&
      evaluator.numerics.has(Setting::kFp8Accumulator) && a.dim(1) > 128) {
    throw Unsupported("use_fast_accum, which never leaves 14 bits");
  }
  Estimate result = matmul(evaluator, a, b, DType::kF32);
  const auto apply = [&](std::string_view function, const Tensor& operand) {
    result = elementwise(evaluator, function,
                         {result, Estimate::exact(operand)}, DType::kF32);
  };
  const auto scale = [&](std::string_view name, const Shape& by_line) {
    const Tensor factor = call.tensor(name);
    if (factor.dtype() != DType::kF32 ||
        (factor.numel() != 1 && factor.shape() != by_line)) {
      throw Unsupported("scales by block");
    }
    apply("mul", factor.numel() == 1 ? factor.reshape({}) : factor);
  };
  scale("scale_a", {a.dim(0), 1});
  scale("scale_b", {1, b.dim(1)});
  if (call.has("bias")) apply("add", call.tensor("bias"));
  // Back ends disagree on whether it multiplies, divides or is ignored.
  if (call.real("scale_result", 1) != 1) throw Unsupported("scale_result");
  result.dtype = dtype;
  return {result};
}

Estimates lower_convolution(const Lowering& call) {
  call.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  return {
      convolution(call.evaluator(), call.tensor("input"), call.tensor("weight"),
                  call.optional_tensor("bias"),
                  {call.integers("stride"), call.integers("padding"),
                   call.integers("dilation"), call.flag("transposed"),
                   call.integers("output_padding"), call.integer("groups"),
                   // The CPU scatters a transposed convolution into its output.
                   call.ran_on_cpu() && call.flag("transposed")})};
}

}  // namespace

void add_aten_matmul(BindingTable& table) {
  table["mm"] = table["bmm"] = product("self", "mat2");
  table["matmul"] = table["vdot"] = product("self", "other");
  table["mv"] = product("self", "vec");
  table["dot"] = product("self", "tensor");
  table["addmm"] = product_plus_self("mat1", "mat2");
  table["addmv"] = product_plus_self("mat", "vec");
  table["baddbmm"] = product_plus_self("batch1", "batch2");
  table["linear"] = lower_linear;
  table["_int_mm"] = lower_int_mm;
  table["_weight_int8pack_mm"] = lower_int8_weights;
  table["_scaled_mm"] = lower_scaled_mm;
  table["convolution"] = table["_convolution"] = lower_convolution;
}

}  // namespace optape
