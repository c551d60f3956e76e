#include "bindings/functions/functions.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/norm.h"

namespace optape {
namespace {

// These kernels compute in f32, whatever they store.
Estimate in_f32(const Lowering& call, std::string_view function,
                const Estimates& inputs) {
  return elementwise(call.evaluator(), function, inputs, DType::kF32);
}

Estimate stored_as(Estimate estimate, DType dtype) {
  estimate.dtype = dtype;
  if (is_narrow_float(dtype)) estimate.bias_drift = 0;
  return estimate;
}

Estimate exact(const Lowering& call, std::string_view name) {
  const Tensor tensor = call.tensor(name);
  if (!is_float(tensor.dtype()) || tensor.dtype() == DType::kF64)
    throw Unsupported("`{}` in {}", name, name_of(tensor.dtype()));
  return Estimate::exact(tensor);
}

Estimates with_out(const Lowering& call, const Estimate& result) {
  call.ignore({"enable_pdl"});
  Estimates estimates = {result};
  also_into(call, "out", result, estimates);
  return estimates;
}

Estimates lower_rmsnorm(const Lowering& call) {
  return with_out(call, rms_norm(call.evaluator(), call.tensor("input"), 1,
                                 call.tensor("weight"), call.real("eps"))
                            .output);
}

Estimates lower_fused_add_rmsnorm(const Lowering& call) {
  call.ignore({"enable_pdl"});
  const DType dtype = call.tensor("input").dtype();
  const Estimate sum =
      in_f32(call, "add", {exact(call, "input"), exact(call, "residual")});
  const Estimate output = rms_norm(call.evaluator(), sum.value.to(DType::kF32),
                                   1, call.tensor("weight"), call.real("eps"))
                              .output;
  // A kernel may normalise the sum as it stored it.
  Estimate rounded = stored_as(output, dtype);
  if (is_narrow_float(dtype)) {
    rounded.budget = Budget::by_element(
        output.budget.relative_floor, [=](int64_t position, double) {
          const double own = output.budget.at(position);
          return own < 0 ? own
                         : own + 2 * unit_roundoff(dtype) *
                                     std::abs(output.value.at(position));
        });
  }
  return {written_to("input", rounded),
          written_to("residual", stored_as(sum, dtype))};
}

Estimates lower_silu_and_mul(const Lowering& call) {
  const Tensor input = exact(call, "input").value;
  const int64_t width = input.dim(-1) / 2;
  if (input.dim(-1) % 2 != 0) throw Unsupported("rows of odd length");
  const Estimate gate =
      in_f32(call, "silu", {Estimate::exact(input.narrow(-1, 0, width))});
  return with_out(
      call, stored_as(in_f32(call, "mul",
                             {may_round(gate, input.dtype()),
                              Estimate::exact(input.narrow(-1, width, width))}),
                      input.dtype()));
}

// Two partial attentions, each with its log-sum-exp to base 2, as one.
Estimates lower_merge_state(const Lowering& call) {
  const Estimate peak =
      in_f32(call, "maximum", {exact(call, "s_a"), exact(call, "s_b")});
  const auto weight = [&](std::string_view sums) {
    return in_f32(call, "exp2",
                  {in_f32(call, "sub", {exact(call, sums), peak})});
  };
  const Estimate total = in_f32(call, "add", {weight("s_a"), weight("s_b")});
  const Shape by_row = concatenate(peak.shape(), {1});
  const auto share = [&](std::string_view values, std::string_view sums) {
    return in_f32(call, "mul",
                  {exact(call, values),
                   in_f32(call, "div", {weight(sums), total}).reshape(by_row)});
  };
  const Estimate merged =
      stored_as(in_f32(call, "add", {share("v_a", "s_a"), share("v_b", "s_b")}),
                call.tensor("v_a").dtype());
  Estimate sums = in_f32(call, "add", {in_f32(call, "log2", {total}), peak});
  sums.is_statistic = true;
  const Tensor has_no_keys = in_f32(call, "isinf", {peak}).value;
  return {unspecified_where(has_no_keys.reshape(by_row), merged),
          unspecified_where(has_no_keys, sums)};
}

}  // namespace

void add_flashinfer_layers(FunctionTable& table) {
  table["flashinfer.rmsnorm"] = {
      "(input, weight, eps=1e-6, out=None, enable_pdl=None)", lower_rmsnorm};
  table["flashinfer.fused_add_rmsnorm"] = {
      "(input, residual, weight, eps=1e-6, enable_pdl=None)",
      lower_fused_add_rmsnorm};
  table["flashinfer.silu_and_mul"] = {"(input, out=None, enable_pdl=None)",
                                      lower_silu_and_mul};
  table["flashinfer.merge_state"] = {"(v_a, s_a, v_b, s_b)", lower_merge_state};
  // Without a mode, each back end has its own layout of the scales.
  table["flashinfer.gemm_fp8_nt_groupwise"] = {
      "(a, b, a_scale, b_scale, scale_major_mode=None, mma_sm=1, "
      "scale_granularity_mnk=(1, 128, 128), out=None, out_dtype=None, "
      "backend='cutlass')",
      [](const Lowering& call) {
        return lower_groupwise_gemm(call, call.text("scale_major_mode", ""));
      }};
}

}  // namespace optape
