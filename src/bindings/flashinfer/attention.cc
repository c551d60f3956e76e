#include "bindings/flashinfer/attention.h"

#include <bit>
#include <numbers>

#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/fused.h"

namespace optape::flashinfer {
namespace {

// ALiBi's slopes fall geometrically over a power of two of heads. The heads
// beyond that take the values in between.
Tensor alibi_slopes(int64_t heads) {
  const auto regular = static_cast<double>(std::bit_floor<uint64_t>(heads));
  Tensor slopes = Tensor::empty(DType::kF64, {heads});
  for (int64_t i = 0; i < heads; ++i) {
    const auto head = static_cast<double>(i);
    slopes.data<double>()[i] = std::exp2(
        -8 * (head < regular ? head + 1 : head - regular + 0.5) / regular);
  }
  return slopes;
}

Estimate times(const Lowering& call, const Estimate& estimate, double factor) {
  return elementwise(
      call.evaluator(), "mul",
      {estimate,
       may_round(Estimate::exact(Tensor::scalar(factor)), DType::kF32)},
      estimate.dtype);
}

Tensor sinks_of(const Lowering& call, const std::string& name) {
  if (call.value(name).get_if<List>() == nullptr) return call.tensor(name);
  const std::vector<Tensor> listed = call.tensors(name);
  if (listed.size() != 1 || !listed[0].defined())
    throw Unsupported("{} that are not one tensor", name);
  return listed[0];
}

Estimates lower_single(const Lowering& call) {
  const Tensor q = call.tensor("q");
  const bool heads_first = has_heads_first(call, "kv_layout");
  AttentionOptions options = options_of(call, "", q);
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
      q, {call.dtype("o_dtype"), call.real("v_scale", 1)});
}

}  // namespace

AttentionOptions options_of(const Lowering& call, const std::string& where,
                            const Tensor& q) {
  if (size_of(q.dtype()) == 1)
    throw Unsupported("queries in {}", name_of(q.dtype()));
  const double usual = 1 / std::sqrt(static_cast<double>(q.dim(-1)));
  AttentionOptions options = {
      call.real(where + "sm_scale", usual) * call.real("q_scale", 1) *
          call.real("k_scale", 1),
      call.flag(where + "causal") ? Causal::kBottomRight : Causal::kNone,
      {},
      call.integer(where + "window_left", -1),
      -1,
      std::max(0.0, call.real(where + "logits_soft_cap", 0))};
  const Rotation rotation = {call.real(where + "rope_theta", 1e4),
                             call.real(where + "rope_scale", 1)};
  const std::string encoding = call.text(where + "pos_encoding_mode", "NONE");
  // With both, the kernel scales a score twice, which cannot be meant.
  if (encoding == "ALIBI" && options.soft_cap == 0) {
    options.alibi_slopes = alibi_slopes(q.dim(-2));
  } else if (encoding == "ROPE_LLAMA") {
    options.rotation = rotation;
  } else if (encoding != "NONE") {
    throw Unsupported("{}pos_encoding_mode='{}'{}", where, encoding,
                      options.soft_cap != 0 ? " with a soft cap" : "");
  }
  return options;
}

bool has_heads_first(const Lowering& call, const std::string& name,
                     const std::string& otherwise) {
  const std::string layout = call.text(name, otherwise);
  if (layout != "NHD" && layout != "HND")
    throw Unsupported("kv_layout='{}'", layout);
  return layout == "HND";
}

Tensor by_head(const Tensor& keys, bool has_heads_first) {
  if (!is_float(keys.dtype()))
    throw Unsupported("keys or values in {}", name_of(keys.dtype()));
  return has_heads_first ? keys : keys.move_axis(-2, -3);
}

PagedCache paged_cache(const Lowering& call, const std::string& name,
                       bool has_heads_first) {
  std::vector<Tensor> parts;
  if (call.value(name).get_if<List>() != nullptr) {
    parts = call.tensors(name);
  } else if (const Tensor both = call.tensor(name); both.dim(1) <= 2) {
    // With an axis of one, the keys are also the values.
    parts = {both.select(1, 0), both.select(1, both.dim(1) - 1)};
  }
  if (parts.size() != 2 || !parts[0].defined() || !parts[1].defined())
    throw Unsupported("a cache that is not a pair of tensors");
  for (Tensor& part : parts) {
    // Pages of one token may lack that axis.
    part = part.rank() == 3 ? by_head(part.unsqueeze(2), true)
                            : by_head(part, has_heads_first);
  }
  return {parts[0], parts[1]};
}

Estimates outputs_of(const Lowering& call, Attended result, const Tensor& q,
                     const Epilogue& epilogue) {
  call.ignore({"backend", "use_tensor_cores", "enable_pdl", "lse"});
  if (call.has(epilogue.sinks))
    result =
        with_sinks(call.evaluator(), result, sinks_of(call, epilogue.sinks));
  const Shape rows = slice(q.shape(), 0, -1);
  Estimate output = result.output.move_axis(0, 1).reshape(
      concatenate(rows, {result.output.shape().back()}));
  output.dtype = epilogue.dtype.value_or(
      call.has("out") ? call.layout("out").dtype : output.dtype);
  if (epilogue.scale != 1)
    output = times(call, may_round(output, output.dtype), epilogue.scale);
  Estimates estimates = {output};
  if (call.flag("return_lse")) {
    Estimate sums = result.log_sum_exp;
    if (sums.value.defined()) {
      sums = times(call, unspecified_without_keys(sums),
                   epilogue.has_natural_logarithm ? 1 : std::numbers::log2e)
                 .move_axis(0, 1);
      // For queries with a batch axis, only some back ends keep it here.
      const Tensor given = call.judged(1);
      sums = sums.reshape(q.rank() == 4 && given.rank() != 3 ? sums.shape()
                                                             : rows);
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

void add_single_attention(FunctionTable& table) {
  table["flashinfer.single_decode_with_kv_cache"] = {
      "(q, k, v, kv_layout='NHD', pos_encoding_mode='NONE')", lower_single};
  table["flashinfer.single_prefill_with_kv_cache"] = {
      "(q, k, v, *, pos_encoding_mode='NONE', use_fp16_qk_reduction=False)",
      lower_single};
}

}  // namespace optape::flashinfer
