#include "bindings/ascend/ascend.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/indexing.h"
#include "ops/norm.h"
#include "ops/order.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

namespace optape {
namespace {

Normalized normalized(const Lowering& call, const Tensor& x,
                      std::string_view gamma) {
  const Tensor weight = call.tensor(gamma);
  return rms_norm(call.evaluator(), x, weight.rank(), weight, call.real("eps"));
}

Estimates lower_add_rms_norm(const Lowering& call) {
  const Evaluator& evaluator = call.evaluator();
  const DType dtype = call.tensor("x1").dtype();
  const Estimate sum = elementwise(
      evaluator, "add", {exact(call, "x1"), exact(call, "x2")}, dtype);
  Normalized norm =
      rms_norm_of_sum(evaluator, sum, call.tensor("gamma"), call.real("eps"));
  if (call.has("beta"))
    norm.output = elementwise(
        evaluator, "add", {may_round(norm.output, dtype), exact(call, "beta")},
        dtype);
  return {norm.output, norm.inverse_deviation, sum};
}

// Even positions go to the first half, and odd ones to the second.
Estimate interleaved_rope(const Lowering& call, const Tensor& x) {
  const Tensor pairs =
      x.reshape(concatenate(slice(x.shape(), 0, -1), {x.dim(-1) / 2, 2}));
  return rope(call.evaluator(),
              Estimate::exact(pairs.move_axis(-1, -2).reshape(x.shape())),
              call.tensor("cos"), call.tensor("sin"));
}

Estimates lower_kv_cache(const Lowering& call) {
  const Tensor kv = call.tensor("kv");
  const int64_t latent = call.tensor("gamma").numel();
  const Estimate norm =
      normalized(call, kv.narrow(-1, 0, latent), "gamma").output;
  const Estimate turned =
      interleaved_rope(call, kv.narrow(-1, latent, kv.dim(-1) - latent));
  const Tensor slots = call.tensor("slots");
  return {put_rows(call.tensor("rope_cache"), slots, turned),
          put_rows(call.tensor("latent_cache"), slots, norm), turned, norm};
}

Estimates lower_split_qkv(const Lowering& call) {
  const Tensor qkv = call.tensor("qkv");
  const Shape widths = call.integers("widths");
  const int64_t size = call.tensor("table").dim(-1);
  const int64_t tokens = qkv.dim(0);
  const Tensor angles =
      take_slices(call.tensor("table"), 0, call.tensor("positions"))
          .reshape({tokens, 1, size});
  const auto twice = [&](int64_t start) {
    const Tensor half = angles.narrow(-1, start, size / 2);
    return concatenate_tensors({half, half}, -1, half.dtype());
  };
  const auto turned = [&](int64_t start, int64_t width,
                          std::string_view gamma) {
    const Tensor heads =
        qkv.narrow(1, start, width).reshape({tokens, width / size, size});
    return rope(call.evaluator(),
                may_round(normalized(call, heads, gamma).output, qkv.dtype()),
                twice(0), twice(size / 2))
        .reshape({tokens, width});
  };
  const int64_t v_start = widths.at(0) + widths.at(1);
  return {
      turned(0, widths[0], "q_gamma"), turned(widths[0], widths[1], "k_gamma"),
      Estimate::exact(qkv.narrow(1, v_start, qkv.dim(1) - v_start).clone())};
}

Estimates lower_quantize(const Lowering& call) {
  const Evaluator& evaluator = call.evaluator();
  Estimate x = elementwise(
      evaluator, "mul", {exact(call, "x"), exact(call, "scale")}, DType::kF32);
  if (call.has("offset"))
    x = elementwise(evaluator, "add", {x, exact(call, "offset")}, DType::kF32);
  return {to_int8(evaluator, x)};
}

Estimates lower_argmax(const Lowering& call) {
  const Rows rows(call.tensor("x"), call.integers("axes"));
  const Shape column = {rows.matrix().dim(0), 1};
  const Shape shape = rows.reduced_shape(call.flag("keepdims"));
  const Tensor chosen = call.judged(0);
  const Ranked ranked = rank_rows(
      rows.matrix(), {},
      chosen.defined() && chosen.numel() == column[0] ? chosen.reshape(column)
                                                      : Tensor());
  return {Estimate::exact(
              ranked.indices.to(call.dtype("dtype").value()).reshape(shape)),
          Estimate::exact(ranked.values.reshape(shape))};
}

// Without a count, it sorts all of the last axis.
Estimates lower_largest(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const Rows rows(x, {-1});
  const int64_t count = call.integer("count", rows.length());
  const Shape shape =
      x.rank() == 0 ? Shape() : concatenate(slice(x.shape(), 0, -1), {count});
  const Tensor chosen = call.judged(1);
  const Ranked ranked =
      rank_rows(rows.matrix(), {.count = count},
                chosen.defined() && chosen.numel() == element_count(shape)
                    ? chosen.reshape({rows.matrix().dim(0), count})
                    : Tensor());
  return {Estimate::exact(ranked.values.reshape(shape)),
          Estimate::exact(
              ranked.indices.to(call.dtype("dtype").value()).reshape(shape))};
}

void add_reductions(BindingTable& table) {
  table["ReduceSum"] = [](const Lowering& call) -> Estimates {
    const Rows rows(call.tensor("x"), call.integers("axes"));
    return {sum_rows(call.evaluator(), Estimate::exact(rows.matrix()),
                     rows.matrix().dtype())
                .reshape(rows.reduced_shape(call.flag("keepdims")))};
  };
  table["Cumsum"] = [](const Lowering& call) -> Estimates {
    const Rows rows(call.tensor("x"), {call.integer("axis")});
    return {rows.along_axis(cumulative_sum_rows(call.evaluator(), rows.matrix(),
                                                rows.matrix().dtype()))};
  };
  table["ArgMaxV2"] = [](const Lowering& call) -> Estimates {
    return {lower_argmax(call)[0]};
  };
  table["ArgMaxWithValue"] = lower_argmax;
  table["Sort"] = table["TopKV2"] = lower_largest;
}

}  // namespace

void add_ascend_layers(BindingTable& table) {
  add_reductions(table);
  for (const auto& [type, op] :
       {std::pair{"SoftmaxV2", &softmax}, {"LogSoftmaxV2", &log_softmax}}) {
    table[type] = [function = op](const Lowering& call) -> Estimates {
      return {function(call.evaluator(), call.tensor("x"),
                       call.tensor("x").dtype(), {call.integer("axis")})};
    };
  }
  table["RmsNorm"] = [](const Lowering& call) -> Estimates {
    const Normalized norm = normalized(call, call.tensor("x"), "gamma");
    return {norm.output, norm.inverse_deviation};
  };
  table["LayerNormV3"] = [](const Lowering& call) -> Estimates {
    const Tensor gamma = call.tensor("gamma");
    Normalized norm =
        layer_norm(call.evaluator(), call.tensor("x"), gamma.rank(), gamma,
                   call.tensor("beta"), call.real("eps"));
    norm.mean.dtype = norm.inverse_deviation.dtype =
        call.dtype("dtype").value();
    return {norm.output, norm.mean, norm.inverse_deviation};
  };
  table["AddRmsNormBias"] = lower_add_rms_norm;
  table["SwiGlu"] = [](const Lowering& call) -> Estimates {
    return {swiglu(call.evaluator(), exact(call, "x"))};
  };
  table["AscendQuantV2"] = lower_quantize;
  table["DynamicQuant"] = [](const Lowering& call) -> Estimates {
    const Quantized result = quantize_rows(call.evaluator(), exact(call, "x"));
    return {result.values, result.scales};
  };
  table["InterleaveRope"] = [](const Lowering& call) -> Estimates {
    return {interleaved_rope(call, call.tensor("x"))};
  };
  table["RotaryPositionEmbedding"] = [](const Lowering& call) -> Estimates {
    return {rope(call.evaluator(), exact(call, "x"), call.tensor("cos"),
                 call.tensor("sin"))};
  };
  table["KvRmsNormRopeCache"] = lower_kv_cache;
  table["split_qkv_rmsnorm_rope_kernel"] = lower_split_qkv;
}

}  // namespace optape
