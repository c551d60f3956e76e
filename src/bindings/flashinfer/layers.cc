#include "bindings/functions.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/norm.h"

namespace optape {
namespace {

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
  const Tensor input = call.tensor("input");
  const Estimate sum = elementwise(
      call.evaluator(), "add",
      {Estimate::exact(input), Estimate::exact(call.tensor("residual"))},
      input.dtype());
  return {written_to("input",
                     rms_norm_of_sum(call.evaluator(), sum,
                                     call.tensor("weight"), call.real("eps"))
                         .output),
          written_to("residual", sum)};
}

Estimates lower_silu_and_mul(const Lowering& call) {
  return with_out(
      call, swiglu(call.evaluator(), Estimate::exact(call.tensor("input"))));
}

Estimates lower_merge_state(const Lowering& call) {
  const auto state = [&](const std::string& side) {
    return Attended{Estimate::exact(call.tensor("v_" + side)),
                    Estimate::exact(call.tensor("s_" + side))};
  };
  const Attended merged =
      merge_attention(call.evaluator(), state("a"), state("b"), 2);
  return {merged.output, merged.log_sum_exp};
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
  // SGLang's kernels of these names are FlashInfer's.
  for (const std::string name :
       {"rmsnorm", "fused_add_rmsnorm", "silu_and_mul"})
    table["sgl_kernel." + name] = table["flashinfer." + name];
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
