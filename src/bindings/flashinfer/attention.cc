// Queries are [tokens, heads, width]. Keys are the same under NHD, and have
// heads first under HND. The log-sum-exp is [tokens, heads], to base 2.

#include <numbers>

#include "bindings/functions.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/sequences.h"

namespace optape {
namespace {

// `where` is the prefix of the arguments that hold the options.
AttentionOptions options_of(const Lowering& call, const std::string& where) {
  // They only matter to a pos_encoding_mode, and none is modelled.
  call.ignore({where + "rope_scale", where + "rope_theta"});
  const double usual =
      1 / std::sqrt(static_cast<double>(call.tensor("q").dim(-1)));
  return {call.real(where + "sm_scale", usual) * call.real("q_scale", 1) *
              call.real("k_scale", 1),
          call.flag(where + "causal") ? Causal::kBottomRight : Causal::kNone,
          {},
          call.integer(where + "window_left", -1),
          -1,
          std::max(0.0, call.real(where + "logits_soft_cap", 0))};
}

bool has_heads_first(const Lowering& call, const std::string& name) {
  const std::string layout = call.text(name, "NHD");
  if (layout != "NHD" && layout != "HND")
    throw Unsupported("kv_layout='{}'", layout);
  return layout == "HND";
}

Tensor by_head(const Tensor& keys, bool is_already) {
  if (!is_float(keys.dtype()))
    throw Unsupported("keys or values in {}", name_of(keys.dtype()));
  return is_already ? keys : keys.move_axis(-2, -3);
}

Estimate times(const Lowering& call, const Estimate& estimate, double factor) {
  return elementwise(
      call.evaluator(), "mul",
      {estimate,
       may_round(Estimate::exact(Tensor::scalar(factor)), DType::kF32)},
      estimate.dtype);
}

// From [heads, tokens, ...] to what the call returns.
Estimates outputs_of(const Lowering& call, const Attended& result,
                     std::optional<DType> dtype) {
  call.ignore({"backend", "use_tensor_cores", "enable_pdl", "lse"});
  const Shape rows = slice(call.tensor("q").shape(), 0, -1);
  Estimate output = result.output.move_axis(0, 1).reshape(
      concatenate(rows, {result.output.shape().back()}));
  output.dtype = dtype.value_or(output.dtype);
  if (const double scale = call.real("v_scale", 1); scale != 1)
    output = times(call, may_round(output, output.dtype), scale);
  Estimates estimates = {output};
  if (call.flag("return_lse")) {
    Estimate sums = result.log_sum_exp;
    if (sums.value.defined()) {
      sums = times(call, unspecified_without_keys(sums), std::numbers::log2e)
                 .move_axis(0, 1)
                 .reshape(rows);
      sums.is_statistic = true;
    }
    estimates.push_back(sums);
    also_into(call, "lse", sums, estimates);
  } else if (call.has("lse")) {
    estimates.push_back(written_to("lse", {}));
  }
  also_into(call, "out", output, estimates);
  return estimates;
}

Estimates lower_single(const Lowering& call) {
  const Tensor q = call.tensor("q");
  const bool heads_first = has_heads_first(call, "kv_layout");
  AttentionOptions options = options_of(call, "");
  if (call.has("custom_mask")) {
    options.mask = call.tensor("custom_mask").to(DType::kBool);
    options.causal = Causal::kNone;
  }
  return outputs_of(
      call,
      attention(call.evaluator(),
                q.rank() == 2 ? q.unsqueeze(1) : q.move_axis(1, 0),
                by_head(call.tensor("k"), heads_first),
                by_head(call.tensor("v"), heads_first), options),
      call.dtype("o_dtype"));
}

// Keys and values as [pages, heads, page size, width].
std::vector<Tensor> paged_cache(const Lowering& call) {
  constexpr std::string_view kName = "paged_kv_cache";
  const bool heads_first = has_heads_first(call, "__init__.kv_layout");
  std::vector<Tensor> parts =
      call.value(kName).get_if<List>() != nullptr
          ? call.tensors(kName)
          : std::vector{call.tensor(kName).select(1, 0),
                        call.tensor(kName).select(1, 1)};
  if (parts.size() != 2 || !parts[0].defined() || !parts[1].defined())
    throw Unsupported("a cache that is not a pair of tensors");
  for (Tensor& part : parts) {
    // Pages of one token may lack that axis.
    part = part.rank() == 3 ? by_head(part.unsqueeze(2), true)
                            : by_head(part, heads_first);
  }
  return parts;
}

// `prefix` starts the names of the plan's three lists.
Sequences planned_pages(const Lowering& call, const std::string& prefix) {
  const Tensor starts = call.tensor(prefix + "indptr");
  const Tensor indices = call.tensor(prefix + "indices");
  const Tensor last = call.tensor(prefix + "last_page_len");
  const int64_t count = last.numel();
  if (starts.numel() != count + 1)
    throw InvalidCall("the plan has {} starts for {}", starts.numel(),
                      counted(count, "sequence"));
  const auto pages_of = [&](int64_t i) {
    return indices.narrow(0, starts.integer_at(i),
                          starts.integer_at(i + 1) - starts.integer_at(i));
  };
  Shape lengths(count);
  int64_t most = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t pages = pages_of(i).numel();
    most = std::max(most, pages);
    if (pages > 0)
      lengths[i] =
          (pages - 1) * call.integer("plan.page_size") + last.integer_at(i);
  }
  const Tensor table = Tensor::full(DType::kI64, {count, most}, -1);
  for (int64_t i = 0; i < count; ++i)
    table.select(0, i).narrow(0, 0, pages_of(i).numel()).copy_from(pages_of(i));
  const Tensor stated = call.optional_tensor("plan.seq_lens");
  for (int64_t i = 0; stated.defined() && i < count; ++i) {
    if (stated.numel() != count || stated.integer_at(i) != lengths[i])
      throw Unsupported("seq_lens that differ from the pages");
  }
  return {{}, {}, Tensor::from_integers(lengths), table};
}

void ignore_tuning(const Lowering& call) {
  for (const Argument& argument :
       with_prefix(call.call().arguments, "__init__.")) {
    if (argument.name.find("_buf") != std::string::npos ||
        contains({"use_cuda_graph", "use_tensor_cores", "backend"},
                 argument.name))
      call.ignore({"__init__." + argument.name});
  }
  // The tensors show the types and sizes.
  for (const std::string name :
       {"num_qo_heads", "num_kv_heads", "head_dim", "head_dim_qk",
        "head_dim_vo", "q_data_type", "kv_data_type", "data_type",
        "non_blocking", "fixed_split_size", "disable_split_kv", "q_len_per_req",
        "max_token_per_sequence", "max_sequence_kv"})
    call.ignore({"plan." + name});
}

// The deprecated `forward` replaces the plan's options by its own, and they
// stay on the wrapper for later runs. A recorded run then has them as its
// `state`.
Binding paged(bool is_decode, bool has_own_options) {
  return [=](const Lowering& call) {
    ignore_tuning(call);
    AttentionOptions options = options_of(call, "plan.");
    if (!with_prefix(call.call().arguments, "state.").empty()) {
      options = options_of(call, "state.");
      if (call.text("state.pos_encoding_mode", "NONE") != "NONE")
        throw Unsupported("a pos_encoding_mode that an earlier call has set");
      if (call.flag("state.use_fp16_qk_reduction"))
        throw Unsupported(
            "use_fp16_qk_reduction, which an earlier call has set");
      call.ignore({"plan.pos_encoding_mode", "plan.use_fp16_qk_reduction"});
    }
    if (has_own_options) options = options_of(call, "");
    options.window_left = call.integer("window_left", options.window_left);
    const Tensor q = call.tensor("q");
    Sequences sequences =
        planned_pages(call, is_decode ? "plan." : "plan.paged_kv_");
    if (is_decode) {
      const int64_t count = sequences.key_lengths.numel();
      call.ignore({"q_len_per_req"});
      sequences.query_starts =
          counting(count + 1, 0, q.dim(0) / std::max<int64_t>(count, 1));
      options.causal = Causal::kBottomRight;
    } else {
      sequences.query_starts = call.tensor("plan.qo_indptr");
      sequences.masks = call.optional_tensor("plan.custom_mask");
      if (sequences.masks.defined()) options.causal = Causal::kNone;
    }
    const std::vector<Tensor> cache = paged_cache(call);
    if (cache[0].dim(-2) != call.integer("plan.page_size"))
      throw Unsupported("pages of another size than was planned");
    return outputs_of(
        call,
        attention_of_sequences(call.evaluator(), q.move_axis(1, 0), cache[0],
                               cache[1], options, sequences),
        call.dtype("plan.o_data_type"));
  };
}

// FlashInfer's logger skips `fast_decode_plan`, so the last plan in a dump may
// be one for other sequences.
Binding with_logged_plan(Binding binding) {
  return [binding = std::move(binding)](const Lowering& call) {
    try {
      return binding(call);
    } catch (const InvalidCall& error) {
      if (!call.call().outcome.lacks_writes) throw;
      throw Unsupported(
          "a run that does not fit its last logged plan, which "
          "`fast_decode_plan` may have replaced ({})",
          error.what());
    }
  };
}

void add_wrapper(FunctionTable& table, bool is_decode,
                 const std::string& forward, const std::string& plan) {
  const std::string owner =
      fmt::format("flashinfer.Batch{}WithPagedKVCacheWrapper.",
                  is_decode ? "Decode" : "Prefill");
  const std::string constructor =
      "(float_workspace_buffer, kv_layout='NHD', use_cuda_graph=False)";
  for (const std::string suffix : {"", "_return_lse"}) {
    const std::string end = suffix.empty() ? ")" : ", *, return_lse=True)";
    table[fmt::format("{}run{}", owner, suffix)] = {
        "(q, paged_kv_cache" + end, with_logged_plan(paged(is_decode, false)),
        constructor, plan};
    table[fmt::format("{}forward{}", owner, suffix)] = {
        fmt::format("(q, paged_kv_cache, {}{}", forward, end),
        paged(is_decode, true), constructor, plan};
  }
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): std::function frees it.

}  // namespace

void add_flashinfer_attention(FunctionTable& table) {
  table["flashinfer.single_decode_with_kv_cache"] = {
      "(q, k, v, kv_layout='NHD', pos_encoding_mode='NONE')", lower_single};
  table["flashinfer.single_prefill_with_kv_cache"] = {
      "(q, k, v, *, pos_encoding_mode='NONE', use_fp16_qk_reduction=False)",
      lower_single};
  add_wrapper(
      table, true, "pos_encoding_mode='NONE'",
      "(indptr, indices, last_page_len, num_qo_heads, num_kv_heads, head_dim, "
      "page_size, pos_encoding_mode='NONE', window_left=-1, "
      "logits_soft_cap=None, q_data_type=None, kv_data_type=None, "
      "o_data_type=None, data_type=None, sm_scale=None, rope_scale=None, "
      "rope_theta=None, non_blocking=True, block_tables=None, seq_lens=None, "
      "fixed_split_size=None, disable_split_kv=False, q_len_per_req=1, *, "
      "window_right=0)");
  add_wrapper(
      table, false,
      "causal=False, pos_encoding_mode='NONE', use_fp16_qk_reduction=False",
      "(qo_indptr, paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len, "
      "num_qo_heads, num_kv_heads, head_dim_qk, page_size, *, "
      "pos_encoding_mode='NONE', use_fp16_qk_reduction=False, "
      "token_pos_in_items_len=0)");
}

}  // namespace optape
