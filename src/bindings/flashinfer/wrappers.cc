// The classes that `plan` a batch of sequences once, and `run` it for each
// layer.

#include "bindings/flashinfer/attention.h"
#include "core/error.h"
#include "ops/indexing.h"

namespace optape::flashinfer {
namespace {

// Whether the method is the deprecated `forward`, which has options of its own.
enum class Method : uint8_t { kRun, kForward };
using Lower = Estimates (*)(const Lowering&, Method);

// The plan lists all sequences' pages end to end, and `starts` divides them.
Tensor page_table_of(const Tensor& starts, const Tensor& indices,
                     int64_t count) {
  if (starts.numel() != count + 1)
    throw InvalidCall("the plan has {} starts for {}", starts.numel(),
                      counted(count, "sequence"));
  const auto pages_of = [&](int64_t i) {
    return indices.narrow(0, starts.integer_at(i),
                          starts.integer_at(i + 1) - starts.integer_at(i));
  };
  int64_t most = 0;
  for (int64_t i = 0; i < count; ++i)
    most = std::max(most, pages_of(i).numel());
  Tensor table = Tensor::full(DType::kI64, {count, most}, -1);
  for (int64_t i = 0; i < count; ++i)
    table.select(0, i).narrow(0, 0, pages_of(i).numel()).copy_from(pages_of(i));
  return table;
}

// `prefix` starts the names of the plan's three lists.
Sequences planned_pages(const Lowering& call, const std::string& prefix) {
  const Tensor starts = call.tensor(prefix + "indptr");
  const Tensor last = call.tensor(prefix + "last_page_len");
  Sequences sequences;
  sequences.page_table =
      page_table_of(starts, call.tensor(prefix + "indices"), last.numel());
  Shape lengths(last.numel());
  for (int64_t i = 0; i < last.numel(); ++i) {
    if (const int64_t pages = starts.integer_at(i + 1) - starts.integer_at(i);
        pages > 0)
      lengths[i] =
          (pages - 1) * call.integer("plan.page_size") + last.integer_at(i);
  }
  sequences.key_lengths = Tensor::from_integers(lengths);
  const Tensor table = call.optional_tensor("plan.block_tables");
  const Tensor stated = call.optional_tensor("plan.seq_lens");
  // These back ends read the table and the lengths, and the others the lists.
  if (contains({"trtllm-gen", "cudnn"},
               call.text("__init__.backend", "auto"))) {
    if (table.defined()) sequences.page_table = table;
    if (stated.defined())
      sequences.key_lengths = stated.reshape({stated.numel()});
    return sequences;
  }
  for (int64_t i = 0; stated.defined() && i < last.numel(); ++i) {
    if (stated.numel() != last.numel() || stated.integer_at(i) != lengths[i])
      throw Unsupported("seq_lens that differ from the pages");
  }
  return sequences;
}

void ignore_tuning(const Lowering& call) {
  for (const Argument& argument :
       with_prefix(call.call().arguments, "__init__.")) {
    if (argument.name.find("_buf") != std::string::npos ||
        contains({"use_cuda_graph", "use_tensor_cores", "backend", "qo_indptr",
                  "kv_indptr", "kv_indices", "kv_len_arr"},
                 argument.name))
      call.ignore({"__init__." + argument.name});
  }
  // The tensors show the types and sizes.
  for (const std::string name : {"num_qo_heads",
                                 "num_kv_heads",
                                 "num_heads",
                                 "head_dim",
                                 "head_dim_qk",
                                 "head_dim_vo",
                                 "head_dim_ckv",
                                 "head_dim_kpe",
                                 "head_dim_compressed_kv",
                                 "q_data_type",
                                 "kv_data_type",
                                 "data_type",
                                 "non_blocking",
                                 "fixed_split_size",
                                 "disable_split_kv",
                                 "q_len_per_req",
                                 "max_token_per_sequence",
                                 "max_sequence_kv",
                                 "seq_lens_q",
                                 "use_profiler"})
    call.ignore({"plan." + name});
}

// The options of `forward` replace the plan's, and stay on the wrapper for
// later runs. A recorded run then has them as its `state`.
AttentionOptions options_in_force(const Lowering& call, Method method,
                                  const Tensor& q) {
  const bool has_state = !with_prefix(call.call().arguments, "state.").empty();
  const std::string where = method == Method::kForward ? ""
                            : has_state                ? "state."
                                                       : "plan.";
  AttentionOptions options = options_of(call, where, q);
  if (call.flag(where + "use_fp16_qk_reduction"))
    throw Unsupported("{}use_fp16_qk_reduction", where);
  for (const std::string name :
       {"causal", "pos_encoding_mode", "use_fp16_qk_reduction", "window_left",
        "logits_soft_cap", "sm_scale", "rope_scale", "rope_theta"})
    call.ignore({"plan." + name, "state." + name});
  // The plan chooses the kernel, and with it the encoding.
  if (call.text(where + "pos_encoding_mode", "NONE") !=
      call.text("plan.pos_encoding_mode", "NONE"))
    throw Unsupported(
        "a pos_encoding_mode other than the one that was planned");
  options.window_left = call.integer("window_left", options.window_left);
  return options;
}

Attended attend(const Lowering& call, const Tensor& q, const PagedCache& cache,
                AttentionOptions options, const Sequences& sequences) {
  if (sequences.masks.defined()) options.causal = Causal::kNone;
  if (sequences.page_table.defined() &&
      cache.keys.dim(-2) != call.integer("plan.page_size"))
    throw Unsupported("pages of another size than was planned");
  return attention_of_sequences(call.evaluator(), q.move_axis(1, 0), cache.keys,
                                cache.values, options, sequences);
}

Estimates attend_to_pages(const Lowering& call, const AttentionOptions& options,
                          const Sequences& sequences) {
  const Tensor q = call.tensor("q");
  const PagedCache cache = paged_cache(
      call, "paged_kv_cache", has_heads_first(call, "__init__.kv_layout"));
  return outputs_of(call, attend(call, q, cache, options, sequences), q,
                    {call.dtype("plan.o_data_type"), call.real("v_scale", 1)});
}

// In a decode, every sequence has equally many queries.
Sequences decoded_pages(const Lowering& call, const Tensor& q) {
  call.ignore({"q_len_per_req"});
  Sequences sequences = planned_pages(call, "plan.");
  const int64_t count = sequences.key_lengths.numel();
  sequences.query_starts =
      counting(count + 1, 0, q.dim(0) / std::max<int64_t>(count, 1));
  return sequences;
}

Estimates lower_paged_decode(const Lowering& call, Method method) {
  const Tensor q = call.tensor("q");
  AttentionOptions options = options_in_force(call, method, q);
  options.causal = Causal::kBottomRight;
  return attend_to_pages(call, options, decoded_pages(call, q));
}

Tensor planned_query_starts(const Lowering& call, const Tensor& q) {
  Tensor starts = call.tensor("plan.qo_indptr");
  if (call.text("__init__.backend", "auto") == "cudnn" && starts.numel() > 0 &&
      starts.integer_at(starts.numel() - 1) > q.dim(0))
    throw Unsupported("a qo_indptr that counts elements, and not tokens");
  return starts;
}

Estimates lower_paged_prefill(const Lowering& call, Method method) {
  const Tensor q = call.tensor("q");
  Sequences sequences = planned_pages(call, "plan.paged_kv_");
  sequences.query_starts = planned_query_starts(call, q);
  sequences.masks = call.optional_tensor("plan.custom_mask");
  return attend_to_pages(call, options_in_force(call, method, q), sequences);
}

Estimates lower_ragged_prefill(const Lowering& call, Method method) {
  if (call.text("__init__.backend", "auto") == "fmha_v2")
    throw Unsupported("the back end fmha_v2, whose sinks no call shows");
  if (call.real("q_scale", 1) != 1 || call.real("k_scale", 1) != 1)
    throw Unsupported(
        "q_scale or k_scale, which only some back ends apply here");
  call.ignore({"plan.seq_lens"});
  const Tensor q = call.tensor("q");
  const bool heads_first = has_heads_first(call, "__init__.kv_layout");
  const Attended result = attend(call, q,
                                 {by_head(call.tensor("k"), heads_first),
                                  by_head(call.tensor("v"), heads_first)},
                                 options_in_force(call, method, q),
                                 {planned_query_starts(call, q),
                                  call.tensor("plan.kv_indptr"),
                                  {},
                                  {},
                                  call.optional_tensor("plan.custom_mask")});
  return outputs_of(call, result, q, {call.dtype("plan.o_data_type")});
}

// In multi-head latent attention all heads share one key. Its first part is
// also the value, and its second part carries the position.
Tensor latent_queries(const Lowering& call) {
  const Tensor first = call.tensor("q_nope");
  return concatenate_tensors({first, call.tensor("q_pe")}, -1, first.dtype());
}

PagedCache latent_cache(const Tensor& latent, const Tensor& positional) {
  if (size_of(latent.dtype()) == 1)
    throw Unsupported("a cache in {}", name_of(latent.dtype()));
  return {by_head(concatenate_tensors({latent, positional}, -1, latent.dtype())
                      .unsqueeze(1),
                  true),
          latent.unsqueeze(1)};
}

Estimates lower_mla(const Lowering& call, Method method) {
  call.ignore({"profiler_buffer"});
  const Tensor q = latent_queries(call);
  const Tensor lengths = call.tensor("plan.kv_len_arr");
  const Attended result = attend(
      call, q, latent_cache(call.tensor("ckv_cache"), call.tensor("kpe_cache")),
      options_in_force(call, method, q),
      {call.tensor("plan.qo_indptr"),
       {},
       lengths,
       page_table_of(call.tensor("plan.kv_indptr"),
                     call.tensor("plan.kv_indices"), lengths.numel())});
  return outputs_of(
      call, result, q,
      {.has_natural_logarithm = call.flag("return_lse_base_on_e")});
}

// This older kernel applies the rotary embedding itself.
Estimates lower_mla_decode(const Lowering& call, Method method) {
  const Tensor q = latent_queries(call);
  const Tensor latent = call.tensor("paged_ckv_cache");
  AttentionOptions options = options_in_force(call, method, q);
  if (options.window_left >= 0 || options.soft_cap != 0)
    throw Unsupported(
        "a window or a soft cap, which this kernel takes and does not apply");
  options.rotation = {call.real("plan.rope_theta", 1e4),
                      call.real("plan.rope_scale", 1), latent.dim(-1), true};
  const Attended result =
      attend(call, q, latent_cache(latent, call.tensor("paged_kpe_cache")),
             options, decoded_pages(call, q));
  return outputs_of(call, result, q, {.scale = call.real("v_scale", 1)});
}

Binding binding_of(Lower lower, Method method) {
  return [=](const Lowering& call) {
    ignore_tuning(call);
    try {
      return lower(call, method);
    } catch (const InvalidCall& error) {
      // FlashInfer's logger skips `fast_decode_plan`, so the last plan in a
      // dump may be one for other sequences.
      if (!call.call().outcome.lacks_writes) throw;
      throw Unsupported(
          "a run that does not fit its last logged plan, which "
          "`fast_decode_plan` may have replaced ({})",
          error.what());
    }
  };
}

struct Wrapper {
  const char* name;
  Lower lower;
  const char* operands;
  const char* forward_options;  // Null if it has no `forward`.
  const char* constructor;
  const char* plan;
};

constexpr const char* kPrefillOptions =
    "causal=False, pos_encoding_mode='NONE', use_fp16_qk_reduction=False";
constexpr const char* kWithLayout =
    "(float_workspace_buffer, kv_layout='NHD', use_cuda_graph=False)";
constexpr const char* kWithoutLayout =
    "(float_workspace_buffer, use_cuda_graph=False)";

constexpr auto kWrappers = std::to_array<Wrapper>({
    {"BatchDecodeWithPagedKVCacheWrapper", lower_paged_decode,
     "q, paged_kv_cache", "pos_encoding_mode='NONE'", kWithLayout,
     "(indptr, indices, last_page_len, num_qo_heads, num_kv_heads, head_dim, "
     "page_size, pos_encoding_mode='NONE', window_left=-1, "
     "logits_soft_cap=None, q_data_type=None, kv_data_type=None, "
     "o_data_type=None, data_type=None, sm_scale=None, rope_scale=None, "
     "rope_theta=None, non_blocking=True, block_tables=None, seq_lens=None, "
     "fixed_split_size=None, disable_split_kv=False, q_len_per_req=1, *, "
     "window_right=0)"},
    {"BatchPrefillWithPagedKVCacheWrapper", lower_paged_prefill,
     "q, paged_kv_cache", kPrefillOptions, kWithLayout,
     "(qo_indptr, paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len, "
     "num_qo_heads, num_kv_heads, head_dim_qk, page_size, *, "
     "token_pos_in_items_len=0)"},
    {"BatchPrefillWithRaggedKVCacheWrapper", lower_ragged_prefill, "q, k, v",
     kPrefillOptions, kWithLayout,
     "(qo_indptr, kv_indptr, num_qo_heads, num_kv_heads, head_dim_qk, *, "
     "token_pos_in_items_len=0)"},
    {"BatchMLAPagedAttentionWrapper", lower_mla,
     "q_nope, q_pe, ckv_cache, kpe_cache", nullptr, kWithoutLayout,
     "(qo_indptr, kv_indptr, kv_indices, kv_len_arr, num_heads, head_dim_ckv, "
     "head_dim_kpe, page_size, causal, sm_scale, q_data_type, kv_data_type)"},
    {"BatchDecodeMlaWithPagedKVCacheWrapper", lower_mla_decode,
     "q_nope, q_pe, paged_ckv_cache, paged_kpe_cache", nullptr, kWithoutLayout,
     "(indptr, indices, last_page_len, num_qo_heads, head_dim_compressed_kv, "
     "page_size, sm_scale)"},
});

}  // namespace

void add_wrappers(FunctionTable& table) {
  for (const Wrapper& wrapper : kWrappers) {
    for (const std::string suffix : {"", "_return_lse"}) {
      const std::string end = suffix.empty() ? "" : ", *, return_lse=True";
      table[fmt::format("flashinfer.{}.run{}", wrapper.name, suffix)] = {
          fmt::format("({}{})", wrapper.operands, end),
          binding_of(wrapper.lower, Method::kRun), wrapper.constructor,
          wrapper.plan};
      if (wrapper.forward_options == nullptr) continue;
      table[fmt::format("flashinfer.{}.forward{}", wrapper.name, suffix)] = {
          fmt::format("({}, {}{})", wrapper.operands, wrapper.forward_options,
                      end),
          binding_of(wrapper.lower, Method::kForward), wrapper.constructor,
          wrapper.plan};
    }
  }
}

}  // namespace optape::flashinfer
