#include <cmath>

#include "bindings/ascend/ascend.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/fused.h"
#include "ops/matmul.h"
#include "ops/rearrange.h"

namespace optape {
namespace {

Tensor operand(const Lowering& call, const std::string& name) {
  const Tensor tensor = call.tensor(name);
  return call.flag("transpose_" + name) ? tensor.move_axis(-2, -1) : tensor;
}

Estimate with(const Lowering& call, std::string_view function,
              const Estimate& x, const Tensor& y) {
  if (!y.defined()) return x;
  return elementwise(
      call.evaluator(), function, {x, Estimate::exact(y)},
      is_integral(x.dtype) && is_integral(y.dtype()) ? x.dtype : DType::kF32);
}

Estimate stored(const Lowering& call, const Estimate& x) {
  const DType dtype = call.dtype("dtype").value();
  return dtype == DType::kI8 ? to_int8(call.evaluator(), x) : cast(x, dtype);
}

// (a b + bias) * scale * token_scale, each of which but a and b may be
// undefined.
Estimate scaled_product(const Lowering& call, const Tensor& a, const Tensor& b,
                        const Tensor& bias, const Tensor& scale,
                        const Tensor& token_scale) {
  const bool is_plain = is_float(a.dtype());
  Estimate result =
      matmul(call.evaluator(), a, b, is_plain ? a.dtype() : DType::kI32,
             {.addend = is_plain ? bias : Tensor()});
  if (!is_plain) result = with(call, "add", result, bias);
  // An i32 sum is rounded as it becomes a float.
  if (!is_plain && scale.defined()) result = may_round(result, DType::kF32);
  return with(call, "mul", with(call, "mul", result, scale),
              token_scale.defined() ? token_scale.unsqueeze(-1) : token_scale);
}

Estimate grouped_product(const Lowering& call) {
  const Tensor a = call.tensor("a");
  const Tensor b = operand(call, "b");
  const Shape ends = call.integers("group_ends");
  Estimates groups;
  for (int64_t e = 0, start = 0; e < std::ssize(ends); start = ends[e++]) {
    const auto own = [&](std::string_view name) {
      return call.has(name) ? call.tensor(name).select(0, e) : Tensor();
    };
    const int64_t count = ends[e] - start;
    if (count == 0) continue;
    groups.push_back(
        scaled_product(call, a.narrow(0, start, count), b.select(0, e),
                       own("bias"), own("scale"),
                       call.has("token_scale")
                           ? call.tensor("token_scale").narrow(0, start, count)
                           : Tensor()));
  }
  return concatenate_rows(groups);
}

Estimates lower_unpermute(const Lowering& call) {
  const Tensor rows = call.tensor("rows");
  const Tensor indices = call.tensor("indices");
  const int64_t choices = call.integer("choices");
  const int64_t tokens = indices.numel() / choices;
  const Tensor weights = call.has("probs")
                             ? call.tensor("probs")
                             : Tensor::full(rows.dtype(), {tokens, choices}, 1);
  return {matmul(call.evaluator(), weights.reshape({tokens, 1, choices}),
                 take_slices(rows, 0, indices.reshape({tokens, choices})),
                 rows.dtype())
              .reshape({tokens, rows.dim(-1)})};
}

// Tokens through their experts' two quantised layers, weighted and summed.
class ExpertMixture {
 public:
  explicit ExpertMixture(const Lowering& call)
      : call_(call),
        x_(quantize_rows(call.evaluator(), exact(call, "x"))),
        sums_(Tensor::full(DType::kF64, x_.values.shape(), 0)),
        noise_(sums_.clone()) {}

  // `choices` are positions in the table of experts.
  void add(int64_t expert, const Shape& choices) {
    const int64_t per_token = call_.tensor("experts").dim(1);
    Shape tokens;
    for (const int64_t choice : choices) tokens.push_back(choice / per_token);
    const Tensor rows = Tensor::from_integers(tokens);
    const auto own = [&](std::string_view name) {
      return call_.tensor(name).select(0, expert);
    };
    const Quantized hidden = quantize_rows(
        call_.evaluator(),
        swiglu(call_.evaluator(),
               scaled_product(call_, take_slices(x_.values.value, 0, rows),
                              own("w1"), {}, own("scale1"),
                              take_slices(x_.scales.value, 0, rows))));
    const Tensor y = scaled_product(call_, hidden.values.value, own("w2"), {},
                                    own("scale2"), hidden.scales.value)
                         .value;
    const int64_t width = y.dim(1);
    const std::vector<double> steps = column_steps(own("w2"), own("scale2"));
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const double weight = call_.tensor("probs").at(choices[i]);
      const double step = weight * hidden.scales.value.at(i);
      for (int64_t j = 0; j < width; ++j) {
        sums_.data<double>()[tokens[i] * width + j] +=
            weight * y.data<double>()[i * width + j];
        noise_.data<double>()[tokens[i] * width + j] += step * step * steps[j];
      }
    }
  }

  // No intermediate is on record, and a value near a half may be quantised
  // either way. So the budget is what a whole step in every hidden value would
  // add up to.
  Estimate result() const {
    return {sums_, call_.tensor("x").dtype(),
            Budget::by_element(0, [noise = noise_](int64_t position, double) {
              return std::sqrt(noise.at(position));
            })};
  }

 private:
  // The squared length of each column of the weights.
  std::vector<double> column_steps(const Tensor& weights,
                                   const Tensor& scales) const {
    std::vector<double> squares(weights.dim(1));
    if (call_.evaluator().mode == Evaluator::Mode::kFast) return squares;
    std::vector<double> row(squares.size());
    for (int64_t i = 0; i < weights.dim(0); ++i) {
      weights.read(i * weights.dim(1), weights.dim(1), DType::kF64, row.data());
      for (size_t j = 0; j < row.size(); ++j) squares[j] += row[j] * row[j];
    }
    for (int64_t j = 0; j < weights.dim(1); ++j)
      squares[j] *= scales.at(j) * scales.at(j);
    return squares;
  }

  const Lowering& call_;
  Quantized x_;
  Tensor sums_;
  Tensor noise_;
};

Estimates lower_experts(const Lowering& call) {
  const Tensor experts = call.tensor("experts");
  std::vector<Shape> choices(call.tensor("w1").dim(0));
  for (int64_t i = 0; i < experts.numel(); ++i)
    choices.at(experts.integer_at(i)).push_back(i);
  ExpertMixture mixture(call);
  Shape counts;
  for (int64_t expert = 0; expert < std::ssize(choices); ++expert) {
    counts.push_back(std::ssize(choices[expert]));
    if (counts.back() > 0) mixture.add(expert, choices[expert]);
  }
  return {mixture.result(),
          Estimate::exact(Tensor::from_integers(counts)
                              .to(call.dtype("dtype").value())
                              .reshape(call.integers("shape")))};
}

}  // namespace

void add_ascend_products(BindingTable& table) {
  table["MatMulV2"] =
      table["BatchMatMulV2"] = [](const Lowering& call) -> Estimates {
    return {matmul(call.evaluator(), operand(call, "a"), operand(call, "b"),
                   call.dtype("dtype").value(),
                   {.addend = call.optional_tensor("bias")})};
  };
  table["TransposeBatchMatMul"] = [](const Lowering& call) -> Estimates {
    const Tensor a = call.tensor("a");
    Estimate result = matmul(call.evaluator(),
                             call.flag("rows_first") ? a.move_axis(1, 0) : a,
                             operand(call, "b"), a.dtype());
    return {result.move_axis(0, 1)};
  };
  table["QuantBatchMatmulV3"] = [](const Lowering& call) -> Estimates {
    const Estimate product =
        scaled_product(call, call.tensor("a"), operand(call, "b"),
                       call.optional_tensor("bias"), call.tensor("scale"),
                       call.optional_tensor("token_scale"));
    return {stored(call,
                   with(call, "add", product, call.optional_tensor("offset")))};
  };
  table["GroupedMatmul"] = [](const Lowering& call) -> Estimates {
    return {stored(call, grouped_product(call))};
  };
  table["GroupedMatmulSwigluQuant"] = [](const Lowering& call) -> Estimates {
    const Quantized result = quantize_rows(
        call.evaluator(), swiglu(call.evaluator(), grouped_product(call)));
    return {result.values, result.scales};
  };
  table["MoeTokenUnpermute"] = lower_unpermute;
  table["DispatchFFNCombine"] = lower_experts;
}

}  // namespace optape
