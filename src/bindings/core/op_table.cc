#include "bindings/core/op_table.h"

#include <algorithm>

#include "bindings/ascend/ascend.h"
#include "core/error.h"
#include "core/text.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/functions.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/sequences.h"
#include "ops/softmax.h"

namespace optape {
namespace {

// A core op has no type rules of its own: it stores what the kernel stored.
DType result_type(const Lowering& call, std::string_view input) {
  const DType dtype = call.tensor(input).dtype();
  const DType stored = call.recorded_dtype().value_or(dtype);
  // Only a cast or a comparison turns floats into integers.
  return is_float(dtype) && is_integral(stored) ? dtype : stored;
}

// The arithmetic follows the inputs, even where the result is stored wider.
DType arithmetic_type(const Lowering& call, std::string_view input) {
  const DType dtype = call.tensor(input).dtype();
  const DType result = result_type(call, input);
  return is_float(dtype) && result == DType::kF64 ? dtype : result;
}

double required_eps(const Lowering& call) {
  if (!call.has("eps")) {
    throw InvalidCall(
        "{}: eps is part of the call and is never guessed; give it",
        call.call().op);
  }
  return call.real("eps");
}

Estimates lower_matmul(const Lowering& call) {
  Evaluator evaluator = call.evaluator();
  const Tensor a = call.tensor("a");
  if (const std::optional<DType> accumulator = call.dtype("accumulator")) {
    if (*accumulator == a.dtype() && size_of(a.dtype()) == 2) {
      evaluator.numerics = evaluator.numerics.with(Setting::kAccumulate16);
    } else if (size_of(*accumulator) <
               std::max<int64_t>(4, size_of(a.dtype()))) {
      throw Unsupported("summing {} in {}", name_of(a.dtype()),
                        name_of(*accumulator));
    }
  }
  const auto operand = [&](const std::string& name) {
    const Tensor tensor = call.tensor(name);
    return call.flag("transpose_" + name) ? tensor.move_axis(-2, -1) : tensor;
  };
  const auto scale = [&](const std::string& name) {
    const Tensor tensor = call.optional_tensor(name + "_scale");
    return tensor.defined() && tensor.rank() == 2 &&
                   call.flag("transpose_" + name)
               ? tensor.move_axis(0, 1)
               : tensor;
  };
  return {matmul(evaluator, operand("a"), operand("b"), result_type(call, "a"),
                 {.alpha = call.real("alpha", 1),
                  .addend = call.optional_tensor("addend"),
                  .beta = call.real("beta", 1),
                  .a_scale = scale("a"),
                  .b_scale = scale("b"),
                  .group_size = call.integer("group_size", 0),
                  .accumulates_fast = call.flag("fast_accum")})};
}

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

Estimates lower_attention(const Lowering& call) {
  const AttentionOptions options{
      call.optional_real("scale"),      causal_of(call),
      call.optional_tensor("mask"),     call.integer("window_left", -1),
      call.integer("window_right", -1), call.real("soft_cap", 0)};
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

Estimates lower_convolution(const Lowering& call) {
  return {convolution(
      call.evaluator(), call.tensor("x"), call.tensor("weight"),
      call.optional_tensor("bias"),
      {call.integers("stride", {1}), call.integers("padding", {0}),
       call.integers("dilation", {1}), call.flag("transposed"),
       call.integers("output_padding", {0}), call.integer("groups", 1)})};
}

Estimates lower_rms_norm(const Lowering& call) {
  const Normalized result =
      rms_norm(call.evaluator(), call.tensor("x"), 1,
               call.optional_tensor("weight"), required_eps(call));
  return {result.output};
}

Estimates lower_layer_norm(const Lowering& call) {
  const Normalized result = layer_norm(
      call.evaluator(), call.tensor("x"), 1, call.optional_tensor("weight"),
      call.optional_tensor("bias"), required_eps(call));
  return {result.output};
}

Estimates lower_gelu(const Lowering& call) {
  const std::string form = call.text("approximate", "none");
  if (form != "none" && form != "tanh") {
    throw InvalidCall("gelu: approximate is '{}'; it may be 'none' or 'tanh'",
                      form);
  }
  return {elementwise(call.evaluator(), form == "tanh" ? "gelu_tanh" : "gelu",
                      {Estimate::exact(call.tensor("x"))},
                      arithmetic_type(call, "x"))};
}

Estimates lower_copy(const Lowering& call) {
  const Tensor x = call.tensor("x");
  return {cast(Estimate::exact(x), call.recorded_dtype().value_or(x.dtype()))};
}

Binding along_axis(decltype(softmax)* op) {
  return [op](const Lowering& call) -> Estimates {
    return {op(call.evaluator(), call.tensor("x"), arithmetic_type(call, "x"),
               {call.integer("axis", -1)})};
  };
}

Binding reduction(decltype(sum_rows)* op) {
  return [op](const Lowering& call) -> Estimates {
    const Rows rows(call.tensor("x"), call.integers("axis"));
    return {op(call.evaluator(), Estimate::exact(rows.matrix()),
               arithmetic_type(call, "x"))
                .reshape(rows.reduced_shape(call.flag("keepdims")))};
  };
}

const std::map<std::string, CoreOp, std::less<>>& named_ops() {
  static const std::map<std::string, CoreOp, std::less<>> ops = {
      {"matmul",
       {{"a", "b", "addend"},
        2,
        {"alpha", "beta", "transpose_a", "transpose_b", "accumulator",
         "a_scale", "b_scale", "group_size", "fast_accum"},
        lower_matmul}},
      {"attention",
       {{"q", "k", "v", "mask"},
        3,
        {"causal", "scale", "window_left", "window_right", "soft_cap",
         "query_starts", "key_starts", "key_lengths", "page_table", "layout"},
        lower_attention}},
      {"ring_mla",
       {{"q_nope", "q_rope", "k_nope", "k_rope", "value", "mask", "pre_out",
         "prev_lse"},
        5,
        {"seqlen", "scale", "causal"},
        lower_ring_mla}},
      {"convolution",
       {{"x", "weight", "bias"},
        2,
        {"stride", "padding", "dilation", "transposed", "output_padding",
         "groups"},
        lower_convolution}},
      {"softmax", {{"x"}, 1, {"axis"}, along_axis(softmax)}},
      {"log_softmax", {{"x"}, 1, {"axis"}, along_axis(log_softmax)}},
      {"rms_norm", {{"x", "weight"}, 1, {"eps"}, lower_rms_norm}},
      {"layer_norm", {{"x", "weight", "bias"}, 1, {"eps"}, lower_layer_norm}},
      {"sum", {{"x"}, 1, {"axis", "keepdims"}, reduction(sum_rows)}},
      {"mean", {{"x"}, 1, {"axis", "keepdims"}, reduction(mean_rows)}},
      {"gelu", {{"x"}, 1, {"approximate"}, lower_gelu}},
      {"copy", {{"x"}, 1, {}, lower_copy}},
  };
  return ops;
}

CoreOp function_op(std::string_view name, int arity) {
  Words inputs = {"x", "y", "z"};
  inputs.resize(arity);
  const auto binding =
      [inputs, name = std::string(name)](const Lowering& call) -> Estimates {
    const auto is_tensor = [&](const std::string& input) {
      return call.value(input).get_if<TensorValue>() != nullptr;
    };
    const auto last_tensor =
        std::find_if(inputs.rbegin(), inputs.rend(), is_tensor);
    const std::string& typed =
        last_tensor == inputs.rend() ? inputs[0] : *last_tensor;
    const DType data = call.tensor(typed).dtype();
    const bool compares = call.recorded_dtype() == DType::kBool;
    Estimates operands;
    for (const std::string& input : inputs) {
      const Tensor operand = call.tensor(input);
      // A number may be rounded to the tensors' type, and is to compare it.
      if (is_tensor(input) || !is_float(data)) {
        operands.push_back(Estimate::exact(operand));
      } else {
        operands.push_back(compares
                               ? Estimate::exact(operand.to(data))
                               : may_round(Estimate::exact(operand), data));
      }
    }
    Estimate result =
        elementwise(call.evaluator(), name, operands,
                    compares ? DType::kBool : arithmetic_type(call, typed));
    if (compares && !result.budget.is_exact()) result.dtype = data;
    return {result};
  };
  return {inputs, inputs.size(), {}, binding};
}

}  // namespace

CoreOp core_op(std::string_view name) {
  if (const auto found = named_ops().find(name); found != named_ops().end()) {
    return found->second;
  }
  if (const Function* function = find_function(name)) {
    return function_op(name, function->arity);
  }
  Words names;
  for (const auto& entry : named_ops()) names.push_back(entry.first);
  throw InvalidCall(
      "'{}' is not a core op; choose from {}, or an elementwise function such "
      "as add, exp or silu",
      name, join(names, ", "));
}

Words core_op_names() {
  Words names;
  for (const auto& entry : named_ops()) names.push_back(entry.first);
  for (const std::string_view name : function_names()) {
    if (!named_ops().contains(name)) names.emplace_back(name);
  }
  return names;
}

bool is_core_op(std::string_view name) {
  return named_ops().contains(name) || find_function(name) != nullptr;
}

}  // namespace optape
