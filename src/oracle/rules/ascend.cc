// The kernel types of an Ascend performance database that are no composition of
// core ops. src/tools/perfdb/recipes names their arguments.

#include "core/error.h"
#include "ops/indexing.h"
#include "ops/order.h"
#include "ops/rearrange.h"
#include "oracle/rules.h"

namespace optape {
namespace {

Value tensor_value(const Tensor& tensor) { return {TensorValue::of(tensor)}; }

// Computes part of a formula by the rule of one of PyTorch's operators.
Reals as_operator(const NodeCall& call, const std::string& name,
                  Arguments arguments) {
  Call inner;
  inner.op = "aten." + name + ".default";
  inner.arguments = std::move(arguments);
  return find_rule(inner.op)->evaluate(NodeCall(inner, call.math));
}

// Moves tensors between a row's layout and [batch, heads, tokens, width].
class HeadLayout {
 public:
  explicit HeadLayout(const NodeCall& call)
      : call_(call),
        layout_(call.text("layout", "")),
        heads_(call.integers("heads")) {}

  Argument by_head(const std::string& new_name, std::string_view name) const {
    Tensor x = call_.tensor(name);
    const int64_t heads = heads_.at(name == "k" || name == "v" ? 1 : 0);
    if (x.rank() == 3)
      x = x.reshape({x.dim(0), x.dim(1), heads, x.dim(2) / heads});
    return {new_name, tensor_value(x.permute(axes_of(layout_, "BNSD")))};
  }

  Real in_row_layout(const Real& x) const {
    const Real moved = x.with(x.value.permute(axes_of("BNSD", layout_)));
    const Shape& own = moved.shape();
    return call_.tensor("q").rank() == 3
               ? moved.reshape({own[0], own[1], own[2] * own[3]})
               : moved;
  }

  Arguments operands() const {
    return {by_head("query", "q"),
            by_head("key", "k"),
            by_head("value", "v"),
            {"is_causal", {call_.flag("causal")}},
            {"scale", {call_.real("scale")}}};
  }

 private:
  static Shape axes_of(const std::string& from, std::string_view to) {
    Shape axes;
    for (const char letter : to)
      axes.push_back(static_cast<int64_t>(from.find(letter)));
    return axes;
  }

  const NodeCall& call_;
  std::string layout_;
  Shape heads_;
};

Reals flash_attention_score(const NodeCall& call) {
  constexpr int64_t kLanes = 8;
  const HeadLayout layout(call);
  // This name is the oracle's own, for the maximum and the sum apart.
  const Reals parts =
      as_operator(call, "_attention_with_statistics", layout.operands());
  const auto in_lanes = [](const Real& x) {
    return x.with(
        x.value.unsqueeze(3).expand(concatenate(x.shape(), {kLanes})));
  };
  return {in_lanes(parts[1]),
          in_lanes(parts[2]),
          {},
          layout.in_row_layout(parts[0])};
}

Reals flash_attention_score_gradient(const NodeCall& call) {
  const HeadLayout layout(call);
  const auto statistic = [&](std::string_view name) {
    return call.math.of(call.tensor(name).select(3, 0));
  };
  Arguments arguments = layout.operands();
  arguments.insert(
      arguments.end(),
      {layout.by_head("grad_out", "gradient"),
       layout.by_head("out", "out"),
       {"logsumexp", tensor_value((statistic("softmax_max") +
                                   statistic("softmax_sum").map("log"))
                                      .value)}});
  Reals gradients = as_operator(
      call, "_scaled_dot_product_efficient_attention_backward", arguments);
  gradients.resize(3);
  for (Real& gradient : gradients) gradient = layout.in_row_layout(gradient);
  return gradients;
}

Reals rms_norm_gradient(const NodeCall& call) {
  const Real gamma = call.input("gamma");
  const Real rstd = call.input("rstd");
  const Real unit = call.input("x") * rstd;
  const Real gradient = call.input("gradient");
  const int64_t rank = unit.value.rank();
  const int64_t first = rank - gamma.value.rank();
  const Real weighted = gradient * gamma;
  return {
      (weighted - unit * (weighted * unit).mean(axes_between(first, rank))) *
          rstd,
      (gradient * unit.stored())
          .sum(axes_between(0, first))
          .reshape(gamma.shape())};
}

std::pair<Real, Real> halves_of(const Real& x) {
  const int64_t half = x.value.dim(-1) / 2;
  return {x.with(x.value.narrow(-1, 0, half)),
          x.with(x.value.narrow(-1, half, half))};
}

Real joined_halves(const Real& first, const Real& second) {
  return first.with(
      concatenate_tensors({first.value, second.value}, -1, DType::kF64));
}

Reals swiglu_gradient(const NodeCall& call) {
  const auto [gate, up] = halves_of(call.input("x"));
  const Real gradient = call.input("gradient");
  const Real open = gate.map("sigmoid");
  return {joined_halves(gradient * up * open * (1 + gate * (1 - open)),
                        gradient * gate * open)};
}

Reals rotary_gradient(const NodeCall& call) {
  const Real gradient = call.input("gradient");
  const Real sin = call.input("sin");
  const auto [first, second] = halves_of((gradient * sin).stored());
  const Real of_input =
      (gradient * call.input("cos")).stored() + joined_halves(second, -first);
  if (!call.has("x")) return {of_input};
  const Real x = call.input("x");
  const auto [low, high] = halves_of(x);
  Shape shared;
  for (int64_t axis = 0; axis < x.value.rank(); ++axis) {
    if (sin.value.dim(axis) != x.value.dim(axis)) shared.push_back(axis);
  }
  const auto of_table = [&](const Real& factor) {
    const Real terms = (gradient * factor).stored();
    return shared.empty() ? terms : terms.sum(shared);
  };
  return {of_input, of_table(x), of_table(joined_halves(-high, low))};
}

Reals lp_norm(const NodeCall& call) {
  return as_operator(call, "linalg_vector_norm",
                     {{"self", call.value("x")},
                      {"ord", {call.real("p")}},
                      {"dim", call.value("axes")},
                      {"keepdim", call.value("keepdims")}});
}

// The bias decides which experts are chosen, and not their weights.
Reals gating_top_k(const NodeCall& call) {
  const Real scores = call.input("x").map("sigmoid");
  const Real biased = call.has("bias") ? scores + call.input("bias") : scores;
  const Tensor experts =
      call.math
          .choice(
              rank_rows(biased.value, {.count = call.integer("count")}).indices)
          .value;
  const Real chosen = scores.with(
      take(scores.value, positions_along(scores.shape(), 1, experts)));
  return {chosen / chosen.sum({1}), experts.to(DType::kI32), scores};
}

}  // namespace

void add_ascend_rules(RuleTable& table) {
  table["ascend.FlashAttentionScore"] = {flash_attention_score};
  table["ascend.FlashAttentionScoreGrad"] = {flash_attention_score_gradient};
  table["ascend.LpNormV2"] = {lp_norm};
  table["ascend.MoeGatingTopK"] = {gating_top_k};
  table["ascend.RmsNormGrad"] = {rms_norm_gradient};
  table["ascend.RotaryPositionEmbeddingGrad"] = {rotary_gradient};
  table["ascend.SwiGluGrad"] = {swiglu_gradient};
}

}  // namespace optape
