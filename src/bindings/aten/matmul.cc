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
    // A GEMM scales in f32, but a GEMV and an empty product do not.
    options.stores_scalings = (call.ran_on_cpu() || call.ran_on_cuda()) &&
                              (right == "vec" || a.dim(-1) == 0) &&
                              (options.alpha != 1 || options.beta != 1);
    return {matmul(call.evaluator(), a, call.tensor(right), dtype, options)};
  };
}

Estimates lower_addmm_activation(const Lowering& call) {
  const Estimate sum = product_plus_self("mat1", "mat2")(call)[0];
  const DType dtype = sum.dtype;
  const auto step = [&](std::string_view function, const Estimates& inputs) {
    return elementwise(call.evaluator(), function, inputs, dtype);
  };
  // Unless the library fuses it, the activation is a second kernel.
  const Estimate x = is_narrow_float(dtype) ? may_round(sum, dtype) : sum;
  if (!call.flag("use_gelu")) return {step("relu", {x})};
  if (!call.ran_on_cuda()) return {step("gelu", {x})};
  // cuBLASLt has only the tanh form, and may take tanh from the GPU's
  // instruction, which is good to 2^-11. GELU multiplies it by x / 2.
  Estimate result = step("gelu_tanh", {x});
  if (dtype == DType::kF64) return {result};
  result.budget.compute = [inner = result.budget.compute, sums = sum.value](
                              Positions positions, std::span<double> budgets) {
    inner(positions, budgets);
    for (size_t i = 0; i < positions.size(); ++i) {
      if (budgets[i] >= 0)
        budgets[i] += 0x1p-12 * std::abs(sums.at(positions[i]));
    }
  };
  return {result};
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

Estimates lower_convolution(const Lowering& call) {
  call.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  return {convolution(
      call.evaluator(), call.tensor("input"), call.tensor("weight"),
      call.optional_tensor("bias"),
      {call.integers("stride"), call.integers("padding"),
       call.integers("dilation"), call.flag("transposed"),
       call.integers("output_padding"), call.integer("groups"),
       // The CPU scatters a transposed convolution into its output.
       call.ran_on_cpu() && call.flag("transposed"), call.ran_on_cuda()})};
}

}  // namespace

void add_aten_matmul(BindingTable& table) {
  table["mm"] = table["bmm"] = product("self", "mat2");
  table["matmul"] = table["vdot"] = product("self", "other");
  table["mv"] = product("self", "vec");
  table["dot"] = product("self", "tensor");
  table["addmm"] = product_plus_self("mat1", "mat2");
  table["_addmm_activation"] = lower_addmm_activation;
  table["addmv"] = product_plus_self("mat", "vec");
  table["baddbmm"] = product_plus_self("batch1", "batch2");
  table["linear"] = lower_linear;
  table["_int_mm"] = lower_int_mm;
  table["_weight_int8pack_mm"] = lower_int8_weights;
  table["convolution"] = table["_convolution"] = lower_convolution;
}

}  // namespace optape
