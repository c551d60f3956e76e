#include <cmath>
#include "core/error.h"
#include "ops/schema.h"
#include "ops/sequences.h"

namespace optape {
namespace {

Causal causal_of(const Lowering& call) {
  if (call.value("causal").get_if<std::string>() == nullptr) {
    return call.flag("causal") ? Causal::kTopLeft : Causal::kNone;
  }
  const std::string corner = call.text("causal", "");
  if (corner == "top_left") return Causal::kTopLeft;
  if (corner == "bottom_right") return Causal::kBottomRight;
  throw InvalidCall(
      "attention: causal is '{}'; it may be true, false, 'top_left' or "
      "'bottom_right'",
      corner);
}

Estimates evaluate_attention(const Lowering& call) {
  AttentionOptions options{
      call.optional_real("scale"),      causal_of(call),
      call.optional_tensor("mask"),     call.integer("window_left", -1),
      call.integer("window_right", -1), call.real("soft_cap", 0)};
  options.descales = {call.optional_tensor("q_scale"),
                      call.optional_tensor("k_scale"),
                      call.optional_tensor("v_scale")};
  const auto integers = [&](std::string_view name) {
    return call.value(name).get_if<List>() != nullptr
               ? Tensor::from_integers(call.integers(name))
               : call.optional_tensor(name);
  };
  const std::string layout = call.text("layout", "hsd");
  if (layout != "hsd" && layout != "shd")
    throw InvalidCall(
        "attention: layout is '{}'; the last axes may be 'hsd' or 'shd', for "
        "heads, sequence and width",
        layout);
  const int64_t heads = layout == "hsd" ? -3 : -2;
  const auto operand = [&](std::string_view name) {
    const Tensor tensor = call.tensor(name);
    return heads == -3 ? tensor : tensor.move_axis(heads, -3);
  };
  const Attended result = attention_of_sequences(
      call.evaluator(), operand("q"), operand("k"), operand("v"), options,
      {integers("query_starts"), integers("key_starts"),
       integers("key_lengths"), call.optional_tensor("page_table")});
  return {heads == -3 ? result.output : result.output.move_axis(-3, heads),
          result.log_sum_exp};
}

Shape attention_shape(const Lowering& call) {
  const Shape& q = call.shape("q");
  const Shape& v = call.shape("v");
  if (q.size() < 2 || v.size() != q.size())
    return evaluate_attention(call).at(0).shape();
  return concatenate(slice(q, 0, -1), {v.back()});
}

std::optional<Value> usual_scale(const Lowering& call,
                                 const std::string& name) {
  if (name != "scale" || call.shape("q").empty()) return std::nullopt;
  return Value{1 / std::sqrt(static_cast<double>(call.shape("q").back()))};
}

const bool kHasAttention = add_op({
    .name = "attention",
    .summary =
        "`softmax(scale * q @ k.T + mask) @ v`, and then the log-sum-exp",
    .inputs = {"q", "k", "v", "mask"},
    .required_inputs = 3,
    .attributes = {"causal", "scale", "window_left", "window_right", "soft_cap",
                   "query_starts", "key_starts", "key_lengths", "page_table",
                   "layout", "q_scale", "k_scale", "v_scale"},
    .defaults = {{"mask", {}},
                 {"causal", {false}},
                 {"window_left", {int64_t{-1}}},
                 {"window_right", {int64_t{-1}}},
                 {"soft_cap", {0.0}},
                 {"layout", {std::string("hsd")}}},
    .evaluate = evaluate_attention,
    .shape_rule = attention_shape,
    .default_rule = usual_scale,
    .dimensions = {"batch", "heads", "L", "S", "D"},
    .minor_dimensions = {"key heads", "Dv"},
    .kernel_parameters = {"q", "k", "v"},
});

}  // namespace
}  // namespace optape
