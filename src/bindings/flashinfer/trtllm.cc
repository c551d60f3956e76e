// The entry points of TensorRT-LLM's kernels, which need no plan. `bmm1_scale`
// is the whole scale of the scores, and `bmm2_scale` that of the output.

#include <numbers>

#include "bindings/flashinfer/attention.h"
#include "core/error.h"
#include "ops/indexing.h"

namespace optape::flashinfer {
namespace {

// A scale is a number, or a tensor with one.
double scale_in(const Lowering& call, const std::string& name) {
  const Tensor scale = call.tensor(name);
  if (scale.numel() != 1) throw Unsupported("a {} of several values", name);
  return scale.at(0);
}

// `q` is [..., heads, width], with the tokens in any number of axes.
Estimates attend_without_plan(const Lowering& call, const Tensor& q,
                              const PagedCache& cache,
                              const Sequences& sequences, bool is_causal) {
  call.ignore({"workspace_buffer", "multi_ctas_kv_counter_buffer",
               "max_seq_len", "max_q_len", "max_kv_len", "batch_size",
               "bmm1_scale"});
  for (const char* name : {"use_fp16_softmax", "uses_spcompress"}) {
    if (call.flag(name)) throw Unsupported("{}", name);
  }
  const AttentionOptions options = {
      .scale = call.has("bmm1_scale_log2")
                   ? scale_in(call, "bmm1_scale_log2") / std::numbers::log2e
                   : scale_in(call, "bmm1_scale"),
      .causal = is_causal ? Causal::kBottomRight : Causal::kNone,
      .window_left = call.integer("window_left", -1)};
  const Tensor tokens =
      q.reshape({element_count(slice(q.shape(), 0, -2)), q.dim(-2), q.dim(-1)});
  return outputs_of(
      call,
      attention_of_sequences(call.evaluator(), tokens.move_axis(1, 0),
                             cache.keys, cache.values, options, sequences),
      q,
      {call.dtype("out_dtype"), scale_in(call, "bmm2_scale"),
       call.has("attention_sinks") ? "attention_sinks" : "sinks"});
}

// Unless the starts of the queries are given, each sequence has `per_sequence`.
Sequences tabled_pages(const Lowering& call, int64_t per_sequence) {
  const Tensor lengths = call.tensor("seq_lens");
  return {call.has("cum_seq_lens_q")
              ? call.tensor("cum_seq_lens_q")
              : counting(lengths.numel() + 1, 0, per_sequence),
          {},
          lengths.reshape({lengths.numel()}),
          call.tensor("block_tables")};
}

Estimates lower_trtllm_paged(const Lowering& call) {
  // It counts pages, and says no more than the table does.
  call.ignore({"cum_seq_lens_kv"});
  if (!call.flag("uses_shared_paged_kv_idx") ||
      call.flag("enable_block_sparse_attention"))
    throw Unsupported("block_tables with more than a row for each sequence");
  return attend_without_plan(
      call, call.tensor("query"),
      paged_cache(call, "kv_cache", has_heads_first(call, "kv_layout", "HND")),
      tabled_pages(call, call.integer("q_len_per_req", 1)),
      call.flag("causal", true));
}

Estimates lower_trtllm_mla(const Lowering& call) {
  call.ignore(
      {"qk_nope_head_dim", "qk_rope_head_dim", "is_var_seq", "cute_dsl_impl"});
  if (call.integer("sparse_mla_top_k") != 0 ||
      !call.flag("uses_shared_paged_kv_idx") || call.flag("enable_dcp"))
    throw Unsupported("MLA that is sparse, or split among ranks");
  const Tensor q = call.tensor("query");
  const Tensor cache = call.tensor("kv_cache");
  const Tensor keys =
      by_head(cache.rank() == 3 ? cache.unsqueeze(1) : cache, true);
  return attend_without_plan(
      call, q, {keys, keys.narrow(-1, 0, call.integer("kv_lora_rank"))},
      tabled_pages(call, q.dim(1)), true);
}

Estimates lower_trtllm_ragged(const Lowering& call) {
  // The starts give the lengths, and the scale belongs to fp4 outputs.
  call.ignore({"seq_lens", "q_seq_lens_cpu", "kv_seq_lens_cpu", "o_sf_scale"});
  return attend_without_plan(
      call, call.tensor("query"),
      {by_head(call.tensor("key"), false),
       by_head(call.tensor("value"), false)},
      {call.tensor("cum_seq_lens_q"), call.tensor("cum_seq_lens_kv"), {}, {}},
      call.flag("is_causal"));
}

}  // namespace

void add_trtllm(FunctionTable& table) {
  table["flashinfer.trtllm_batch_decode_with_kv_cache"] = {
      "(query, kv_cache, workspace_buffer, block_tables, seq_lens, "
      "max_seq_len, "
      "bmm1_scale=1.0, bmm2_scale=1.0, window_left=-1, *, o_scale=1.0, "
      "uses_shared_paged_kv_idx=True)",
      lower_trtllm_paged};
  table["flashinfer.trtllm_batch_context_with_kv_cache"] = {
      "(query, kv_cache, workspace_buffer, block_tables, seq_lens, max_q_len, "
      "max_kv_len, bmm1_scale, bmm2_scale, batch_size, cum_seq_lens_q, "
      "cum_seq_lens_kv, window_left=-1, *, uses_shared_paged_kv_idx=True)",
      lower_trtllm_paged};
  table["flashinfer.trtllm_batch_decode_with_kv_cache_mla"] = {
      "(query, kv_cache, workspace_buffer, qk_nope_head_dim, kv_lora_rank, "
      "qk_rope_head_dim, block_tables, seq_lens, max_seq_len, "
      "sparse_mla_top_k=0, "
      "out=None, bmm1_scale=1.0, bmm2_scale=1.0, *, "
      "uses_shared_paged_kv_idx=True, "
      "kv_scale_format='auto', cp_world=1, cp_rank=0)",
      lower_trtllm_mla};
  table["flashinfer.trtllm_ragged_attention_deepseek"] = {
      "(query, key, value, workspace_buffer, seq_lens, max_q_len, max_kv_len, "
      "bmm1_scale, bmm2_scale, o_sf_scale, batch_size, window_left, "
      "cum_seq_lens_q, "
      "cum_seq_lens_kv, enable_pdl, is_causal, return_lse)",
      lower_trtllm_ragged};
}

}  // namespace optape::flashinfer
