#include <cmath>

#include "core/error.h"
#include "ops/attention.h"
#include "oracle/rules.h"

// Fused attention and its backward, one head at a time, so that the scores of
// all heads are never held at once.

namespace optape {
namespace {

// What tells PyTorch's attention kernels apart.
struct AttentionKernel {
  Causal causal = Causal::kTopLeft;
  bool heads_inner = false;  // Tensors are [B, L, H, D].
};

class AttentionHeads {
 public:
  AttentionHeads(const NodeCall& call, AttentionKernel kernel)
      : call_(call),
        kernel_(kernel),
        q_(operand("query")),
        k_(operand("key")),
        v_(operand("value")),
        scale_(call.factor("scale", 1 / std::sqrt(q_.dim(3)))) {
    if (call.real("dropout_p", 0) != 0) throw Unsupported("dropout");
    if (k_.numel() == 0 || q_.numel() == 0) throw Unsupported("empty tensors");
    if (q_.dim(1) % k_.dim(1) != 0 || k_.dim(1) != v_.dim(1) ||
        q_.dim(0) != k_.dim(0))
      throw Unsupported("heads or batches that broadcast");
    for (const char* name :
         {"cum_seq_q", "cum_seq_k", "cu_seqlens_q", "cu_seqlens_k"}) {
      const auto* lengths = call.value(name).get_if<TensorValue>();
      if (lengths != nullptr && lengths->data.defined() &&
          lengths->data.numel() > 0)
        throw Unsupported("packed sequences");
    }
    call.ignore({"max_q", "max_k", "max_seqlen_q", "max_seqlen_k",
                 "return_debug_mask", "compute_log_sumexp", "philox_seed",
                 "philox_offset", "rng_state", "unused", "num_splits_key",
                 "shared_storage_dqdkdv"});
    const std::string_view mask =
        call.first_of({"attn_mask", "attn_bias", "bias"});
    if (call.has(mask)) {
      mask_ = call.tensor(mask).expand(
          {q_.dim(0), q_.dim(1), q_.dim(2), k_.dim(2)});
    }
    set_causal_mask();
  }

  // The output, and of each row the largest score and the sum of exponentials.
  Reals forward_with_statistics() const {
    const Tensor output = zeros({q_.dim(0), q_.dim(1), q_.dim(2), v_.dim(3)});
    const Tensor shifts = zeros(slice(q_.shape(), 0, 3));
    const Tensor sums = zeros(shifts.shape());
    for (int64_t head = 0; head < count(); ++head) {
      const Exponentials rows(scores(head), {1});
      // A row with no key gives zeros, and a log-sum-exp of 0.
      const Real total = where(rows.total.map("eq", 0), 1, rows.total);
      const Real mixed =
          call_.math.matmul(call_.math.narrowed(rows.terms), shared(v_, head));
      output.block(head, 2).copy_from((mixed / total).value);
      shifts.block(head, 1).copy_from(rows.shift.value.select(1, 0));
      sums.block(head, 1).copy_from(total.value.select(1, 0));
    }
    return {in_own_layout(output), call_.math.of(shifts), call_.math.of(sums)};
  }

  Reals forward() const {
    const Reals parts = forward_with_statistics();
    return {parts[0], parts[2].map("log") + parts[1]};
  }

  Reals backward() const {
    const Tensor gradient = operand(call_.first_of({"grad_out", "grad_out_"}));
    const Tensor output = operand("out");
    const Tensor sums = log_sum_exp();
    Reals all = {zeros(q_.shape()), zeros(k_.shape()), zeros(v_.shape()), {}};
    if (call_.flag("bias_requires_grad") ||
        (call_.has("grad_input_mask") && call_.wants("grad_input_mask", 3)))
      all[3] = zeros(mask_.shape());
    Arithmetic& math = call_.math;
    // Some kernels add each block of keys, or of queries, to a stored gradient.
    const int64_t stored = std::max(q_.dim(2), k_.dim(2)) / 32 + 1;
    for (int64_t head = 0; head < count(); ++head) {
      const Real upstream = math.of(gradient.block(head, 2));
      const Real p =
          (scores(head) - math.of(sums.block(head, 1).unsqueeze(1))).map("exp");
      const Real dp = math.matmul(upstream, shared(v_, head).transposed());
      const Real ds =
          p * (dp - (upstream * math.of(output.block(head, 2))).sum({1}));
      const Real narrow = math.narrowed(ds);
      const auto add = [&](size_t i, int64_t to, const Real& part) {
        add_into(all[i].value.block(to, 2), part.stored().value);
      };
      add(0, head, math.matmul(narrow, shared(k_, head), stored) * scale_);
      add(1, head / group(),
          math.matmul(narrow.transposed(), q_.block(head, 2), stored) * scale_);
      add(2, head / group(),
          math.matmul(math.narrowed(p).transposed(), upstream, stored));
      if (all[3].defined()) add(3, head, ds);
    }
    for (size_t i = 0; i < 3; ++i) all[i] = in_own_layout(all[i].value);
    return all;
  }

 private:
  int64_t count() const { return q_.dim(0) * q_.dim(1); }
  int64_t group() const { return q_.dim(1) / k_.dim(1); }
  Real shared(const Tensor& x, int64_t head) const {
    return call_.math.of(x.block(head / group(), 2));
  }

  Tensor in_own_layout(const Tensor& x) const {
    return kernel_.heads_inner ? x.move_axis(1, 2) : x;
  }

  Tensor operand(std::string_view name) const {
    const Tensor x = call_.tensor(name);
    if (x.rank() != 4) throw Unsupported("{} axes in `{}`", x.rank(), name);
    return in_own_layout(x);
  }

  // Kernels pad each row of it, or add an axis of size 1.
  Tensor log_sum_exp() const {
    Tensor sums = call_.tensor("logsumexp");
    if (sums.rank() == 4) sums = sums.select(3, 0);
    return sums.narrow(2, 0, q_.dim(2)).expand(slice(q_.shape(), 0, 3));
  }

  void set_causal_mask() {
    const int64_t type = call_.integer("custom_mask_type", 0);
    if (!call_.flag("is_causal") && type == 0) return;
    const bool is_bottom_right =
        type == 2 || (type == 0 && kernel_.causal == Causal::kBottomRight);
    const int64_t keys = k_.dim(2);
    const int64_t offset = is_bottom_right ? keys - q_.dim(2) : 0;
    is_visible_ = Tensor::empty(DType::kBool, {q_.dim(2), keys});
    for (int64_t i = 0; i < is_visible_.numel(); ++i)
      is_visible_.data<uint8_t>()[i] = i % keys <= i / keys + offset ? 1 : 0;
  }

  Real scores(int64_t head) const {
    Arithmetic& math = call_.math;
    Real s =
        math.matmul(q_.block(head, 2), shared(k_, head).transposed()) * scale_;
    if (math.narrow_type()) {
      GraphRun& run = math.run();
      run.relevant = run.relevant.with(Setting::kScores16);
      if (run.conditions.numerics.has(Setting::kScores16)) s = math.narrowed(s);
    }
    if (mask_.defined()) {
      const Real mask = math.of(mask_.block(head, 2));
      s = mask_.dtype() == DType::kBool ? where(mask, s, -INFINITY) : s + mask;
    }
    return is_visible_.defined() ? where(math.of(is_visible_), s, -INFINITY)
                                 : s;
  }

  const NodeCall& call_;
  AttentionKernel kernel_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  Real scale_;
  Tensor mask_;
  Tensor is_visible_;
};

}  // namespace

void add_attention_rules(RuleTable& table) {
  const auto add = [&](const std::string& forward, const std::string& backward,
                       AttentionKernel kernel) {
    table[forward] = {[=](const NodeCall& call) {
      return AttentionHeads(call, kernel).forward();
    }};
    table[backward] = {[=](const NodeCall& call) {
      return AttentionHeads(call, kernel).backward();
    }};
  };
  for (const std::string name :
       {"flash_attention_for_cpu", "efficient_attention", "cudnn_attention",
        "fused_attention_overrideable", "flash_attention"}) {
    const std::string op = "_scaled_dot_product_" + name;
    add(op, op + "_backward",
        {name == "flash_attention" ? Causal::kBottomRight : Causal::kTopLeft});
  }
  table["_attention_with_statistics"] = {[](const NodeCall& call) {
    return AttentionHeads(call, {}).forward_with_statistics();
  }};
  add("_cudnn_attention_forward", "_cudnn_attention_backward", {});
  add("_flash_attention_forward", "_flash_attention_backward",
      {Causal::kBottomRight, true});
  add("_efficient_attention_forward", "_efficient_attention_backward",
      {Causal::kTopLeft, true});
}

}  // namespace optape
