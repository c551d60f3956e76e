// FlashAttention 3's interface. Tensors are [sequences or pages, length, heads,
// width], or [total, heads, width] where packed. The log-sum-exp is natural,
// with heads before queries.

#include "bindings/functions.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/sequences.h"

namespace optape {
namespace {

AttentionOptions options_of(const Lowering& call) {
  call.ignore({"max_seqlen_q", "max_seqlen_k", "scheduler_metadata",
               "num_splits", "pack_gqa", "sm_margin", "deterministic",
               "backend", "bwd_backend", "rotary_interleaved"});
  const Shape window = call.integers("window_size", {-1, -1});
  if (window.size() != 2)
    throw Unsupported("window_size={}", to_string(window));
  return {.scale = call.optional_real("softmax_scale"),
          .causal = call.flag("causal") ? Causal::kBottomRight : Causal::kNone,
          .window_left = window[0],
          .window_right = window[1],
          .soft_cap = std::max(0.0, call.real("softcap", 0)),
          .descales = {call.optional_tensor("q_descale"),
                       call.optional_tensor("k_descale"),
                       call.optional_tensor("v_descale")}};
}

Estimates attend(const Lowering& call, const Tensor& k, const Tensor& v,
                 const Sequences& sequences) {
  if (!is_float(k.dtype()) || !is_float(v.dtype()))
    throw Unsupported("keys or values that are not floats");
  Attended result = attention_of_sequences(
      call.evaluator(), call.tensor("q").move_axis(-2, -3), k.move_axis(-2, -3),
      v.move_axis(-2, -3), options_of(call), sequences);
  if (call.has("learnable_sink"))
    result =
        with_sinks(call.evaluator(), result, call.tensor("learnable_sink"));
  Estimates estimates = {result.output.move_axis(-3, -2)};
  if (call.flag("return_softmax_lse")) {
    estimates.push_back(unspecified_without_keys(result.log_sum_exp));
    // The buffers of a split computation may follow.
    estimates.resize(4);
  }
  also_into(call, "out", estimates[0], estimates);
  return estimates;
}

Estimates lower_varlen(const Lowering& call) {
  Sequences sequences{call.optional_tensor("cu_seqlens_q"),
                      call.optional_tensor("cu_seqlens_k"),
                      call.optional_tensor("seqused_k"),
                      call.optional_tensor("page_table")};
  if (sequences.page_table.defined() && sequences.key_starts.defined()) {
    if (!sequences.key_lengths.defined())
      throw Unsupported("page_table with cu_seqlens_k, and no seqused_k");
    sequences.key_starts = {};
  }
  return attend(call, call.tensor("k"), call.tensor("v"), sequences);
}

// A cache without pages has one for each sequence.
Tensor pages_of(const Lowering& call, int64_t count) {
  const Tensor rows = call.has("cache_batch_idx")
                          ? call.tensor("cache_batch_idx")
                          : counting(count);
  if (!call.has("page_table")) return rows.unsqueeze(1);
  const Tensor table = call.tensor("page_table");
  return take(table, positions_of_slices(table.shape(), 0, rows));
}

// `cache` with the new tokens of each sequence after its `lengths`.
Tensor appended(const Tensor& cache, const Tensor& tokens, const Tensor& pages,
                const Tensor& lengths) {
  if (tokens.rank() != 4 || tokens.dim(0) != lengths.numel() ||
      tokens.dtype() != cache.dtype())
    throw Unsupported("new tokens as {}{}", name_of(tokens.dtype()),
                      to_string(tokens.shape()));
  Tensor result = cache.clone();
  for (int64_t i = 0; i < tokens.dim(0); ++i) {
    for (int64_t token = 0; token < tokens.dim(1); ++token) {
      const int64_t place = lengths.integer_at(i) + token;
      if (place < 0 || place >= pages.dim(1) * cache.dim(1))
        throw InvalidCall("sequence {} has no room for token {}", i, place);
      const int64_t page = pages.select(0, i).integer_at(place / cache.dim(1));
      if (page < 0 || page >= cache.dim(0))
        throw InvalidCall("sequence {} uses page {} of {}", i, page,
                          cache.dim(0));
      result.select(0, page)
          .select(0, place % cache.dim(1))
          .copy_from(tokens.select(0, i).select(0, token));
    }
  }
  return result;
}

Estimates lower_with_cache(const Lowering& call) {
  Sequences sequences{call.optional_tensor("cu_seqlens_q"), {}, {}, {}};
  const int64_t count = sequences.query_starts.defined()
                            ? sequences.query_starts.numel() - 1
                            : call.tensor("q").dim(0);
  sequences.page_table = pages_of(call, count);
  if (call.has("cache_seqlens"))
    sequences.key_lengths = call.tensor("cache_seqlens").expand({count});
  Tensor k = call.tensor("k_cache");
  Tensor v = call.tensor("v_cache");
  if (!call.has("k")) return attend(call, k, v, sequences);
  const Tensor lengths = call.tensor("cache_seqlens").expand({count});
  k = appended(k, call.tensor("k"), sequences.page_table, lengths);
  v = appended(v, call.tensor("v"), sequences.page_table, lengths);
  sequences.key_lengths =
      elementwise(
          call.evaluator(), "add",
          {Estimate::exact(lengths),
           Estimate::exact(Tensor::integer_scalar(call.tensor("k").dim(1)))},
          DType::kI64)
          .value;
  Estimates estimates = attend(call, k, v, sequences);
  estimates.push_back(written_to("k_cache", Estimate::exact(k)));
  estimates.push_back(written_to("v_cache", Estimate::exact(v)));
  return estimates;
}

}  // namespace

void add_mate_attention(FunctionTable& table) {
  table["mate.flash_attn_varlen_func"] = {
      "(q, k, v, cu_seqlens_q=None, cu_seqlens_k=None, max_seqlen_q=None, "
      "max_seqlen_k=None, seqused_q=None, seqused_k=None, page_table=None, "
      "softmax_scale=None, causal=False, *, attention_chunk=0, "
      "cp_world_size=1, cp_rank=0, return_max_logits=False)",
      lower_varlen};
  table["mate.flash_attn_with_kvcache"] = {
      "(q, k_cache, v_cache, k=None, v=None, *, attention_chunk=0, "
      "cp_world_size=1, cp_rank=0)",
      lower_with_cache};
}

}  // namespace optape
