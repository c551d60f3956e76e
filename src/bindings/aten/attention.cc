#include "ops/attention.h"

#include "bindings/aten/aten.h"
#include "core/error.h"

namespace optape {
namespace {

// What tells PyTorch's attention kernels apart.
struct Variant {
  std::string_view mask = {};
  Causal causal = Causal::kTopLeft;
  // Heads follow the sequence axis: [B, L, H, D].
  bool heads_inner = false;
  // After the output, the log-sum-exp if there is one, then bookkeeping for
  // the backward pass.
  bool has_log_sum_exp = true;
  size_t outputs = 2;
};

// Kernels pad each row of the log-sum-exp, or add an axis of size 1.
Estimate allow_padding(Estimate lse, const Tensor& judged) {
  if (judged.defined() && judged.numel() == 0) return {};
  lse.defined_part = [shape = lse.shape()](const Tensor& actual) {
    Tensor part = actual;
    if (part.rank() == std::ssize(shape) + 1 && part.dim(-1) == 1) {
      part = part.select(-1, 0);
    }
    const bool is_padded = part.rank() > 0 && part.dim(-1) > shape.back();
    return is_padded ? part.narrow(-1, 0, shape.back()) : part;
  };
  return lse;
}

Causal causal_of(const Lowering& call, const Variant& variant) {
  const int64_t mask_type = call.integer("custom_mask_type", 0);
  if (mask_type == 1) return Causal::kTopLeft;
  if (mask_type == 2) return Causal::kBottomRight;
  return call.flag("is_causal") ? variant.causal : Causal::kNone;
}

Binding attend(const Variant& variant) {
  return [variant](const Lowering& call) {
    if (call.real("dropout_p", 0) != 0) throw Unsupported("dropout");
    call.ignore({"enable_gqa", "return_debug_mask", "max_q", "max_k",
                 "max_seqlen_q", "max_seqlen_k"});
    const auto operand = [&](std::string_view name) {
      const Tensor tensor = call.tensor(name);
      return variant.heads_inner ? tensor.move_axis(2, 1) : tensor;
    };
    const Attended result = attention(
        call.evaluator(), operand("query"), operand("key"), operand("value"),
        {.scale = call.optional_real("scale"),
         .causal = causal_of(call, variant),
         .mask = call.optional_tensor(variant.mask),
         .descales = {call.optional_tensor("q_descale"),
                      call.optional_tensor("k_descale"),
                      call.optional_tensor("v_descale")}});
    Estimates estimates(variant.outputs);
    estimates[0] =
        variant.heads_inner ? result.output.move_axis(1, 2) : result.output;
    if (variant.has_log_sum_exp && call.flag("compute_log_sumexp", true)) {
      estimates[1] = allow_padding(result.log_sum_exp, call.judged(1));
    }
    return estimates;
  };
}

}  // namespace

void add_aten_attention(BindingTable& table) {
  const std::string prefix = "_scaled_dot_product_";
  table["scaled_dot_product_attention"] =
      attend({.mask = "attn_mask", .has_log_sum_exp = false, .outputs = 1});
  table[prefix + "attention_math_for_mps"] =
      attend({.mask = "attn_mask", .has_log_sum_exp = false});
  table[prefix + "flash_attention_for_cpu"] = attend({.mask = "attn_mask"});
  table[prefix + "flash_attention"] =
      attend({.causal = Causal::kBottomRight, .outputs = 9});
  table[prefix + "efficient_attention"] =
      attend({.mask = "attn_bias", .outputs = 4});
  table[prefix + "cudnn_attention"] =
      table[prefix + "fused_attention_overrideable"] =
          table["_cudnn_attention_forward"] =
              attend({.mask = "attn_bias", .outputs = 9});
  table["_flash_attention_forward"] = attend(
      {.causal = Causal::kBottomRight, .heads_inner = true, .outputs = 5});
  table["_efficient_attention_forward"] =
      attend({.mask = "bias", .heads_inner = true, .outputs = 6});
}

}  // namespace optape
