// Convolutions, pooling and the steps of optimisers.

#include "bindings/ascend/ascend.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rearrange.h"

namespace optape {
namespace {

// The kernels sum in f32, and may store that where their operands have 16 bits.
Estimate convolved(const Lowering& call, const Tensor& x, const Tensor& filter,
                   const ConvolutionOptions& options) {
  const DType dtype = call.dtype("dtype").value();
  const bool widens = size_of(dtype) > size_of(x.dtype());
  return convolution(call.evaluator(), widens ? x.to(dtype) : x,
                     widens ? filter.to(dtype) : filter,
                     call.optional_tensor("bias"), options);
}

Estimates lower_input_gradient(const Lowering& call) {
  const Tensor gradient = call.tensor("gradient");
  const Tensor filter = call.tensor("filter");
  ConvolutionOptions options = {.stride = call.integers("stride"),
                                .padding = call.integers("padding"),
                                .transposed = true,
                                .output_padding = {}};
  for (const int64_t i : {0, 1})
    options.output_padding.push_back(
        call.integers("shape").at(i + 2) -
        (gradient.dim(i + 2) - 1) * options.stride.at(i) - filter.dim(i + 2) +
        2 * options.padding.at(i));
  return {convolved(call, gradient, filter, options)};
}

// It is a convolution too: over the batch, with the gradient as the filter.
Estimates lower_filter_gradient(const Lowering& call) {
  const Shape shape = call.integers("shape");
  return {rearranged(convolved(call, call.tensor("x").move_axis(0, 1),
                               call.tensor("gradient").move_axis(0, 1),
                               {.padding = call.integers("padding"),
                                .dilation = call.integers("stride")}),
                     [shape](const Tensor& taps) {
                       return taps.move_axis(0, 1)
                           .narrow(2, 0, shape.at(2))
                           .narrow(3, 0, shape.at(3));
                     })};
}

Estimates lower_max_pool(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const int64_t side = call.integer("window");
  const Shape stride = call.integers("stride");
  const Shape padding = call.integers("padding");
  const Tensor padded =
      Tensor::full(x.dtype(),
                   {x.dim(0), x.dim(1), x.dim(2) + 2 * padding.at(0),
                    x.dim(3) + 2 * padding.at(1)},
                   -Budget::kInFull);
  padded.narrow(2, padding[0], x.dim(2))
      .narrow(3, padding[1], x.dim(3))
      .copy_from(x);
  const Shape& steps = padded.strides();
  Tensor largest;
  for (int64_t tap = 0; tap < side * side; ++tap) {
    const Tensor read = padded.strided(
        {x.dim(0), x.dim(1), (padded.dim(2) - side) / stride.at(0) + 1,
         (padded.dim(3) - side) / stride.at(1) + 1},
        {steps[0], steps[1], steps[2] * stride[0], stride[1]},
        tap / side * steps[2] + tap % side);
    largest = tap == 0 ? read
                       : elementwise(
                             call.evaluator(), "maximum",
                             {Estimate::exact(largest), Estimate::exact(read)},
                             x.dtype())
                             .value;
  }
  return {Estimate::exact(largest.to(x.dtype())), {}};
}

Estimates lower_max_pool_gradient(const Lowering& call) {
  const Tensor gradient = call.tensor("gradient");
  const Shape shape = call.integers("shape");
  const Shape planes = {shape.at(0) * shape.at(1), shape.at(2) * shape.at(3)};
  const Shape pooled = {planes[0], gradient.dim(2) * gradient.dim(3)};
  return {
      add_at(call.evaluator(), Tensor::full(gradient.dtype(), planes, 0),
             positions_along(planes, 1, call.tensor("indices").reshape(pooled)),
             gradient.reshape(pooled), 1)
          .reshape(shape)};
}

// y * scalar, plus x if there is one.
Estimate scaled_sum(const Lowering& call, const Tensor& x, const Tensor& y) {
  const Estimate scaled = elementwise(
      call.evaluator(), "mul",
      {Estimate::exact(y), may_round(number(call.real("scalar")), y.dtype())},
      y.dtype());
  return x.defined()
             ? elementwise(call.evaluator(), "add",
                           {Estimate::exact(x), may_round(scaled, y.dtype())},
                           x.dtype())
             : scaled;
}

Estimates lower_each_of_list(const Lowering& call) {
  const std::vector<Tensor> xs = call.tensors("xs");
  const std::vector<Tensor> ys =
      call.has("ys") ? call.tensors("ys") : std::vector<Tensor>();
  Estimates estimates;
  for (size_t i = 0; i < xs.size(); ++i)
    estimates.push_back(ys.empty() ? scaled_sum(call, {}, xs[i])
                                   : scaled_sum(call, xs[i], ys.at(i)));
  return estimates;
}

}  // namespace

void add_ascend_training(BindingTable& table) {
  table["Conv2D"] = [](const Lowering& call) -> Estimates {
    return {convolved(call, call.tensor("x"), call.tensor("filter"),
                      {call.integers("stride"), call.integers("padding")})};
  };
  table["Conv2DBackpropInput"] = lower_input_gradient;
  table["Conv2DBackpropFilter"] = lower_filter_gradient;
  table["MaxPoolWithArgmaxV1"] = lower_max_pool;
  table["MaxPoolGradWithArgmaxV1"] = lower_max_pool_gradient;
  table["ReluGrad"] = [](const Lowering& call) -> Estimates {
    const Estimate is_open = elementwise(
        call.evaluator(), "gt", {exact(call, "x"), number(0)}, DType::kBool);
    return {elementwise(call.evaluator(), "where",
                        {is_open, exact(call, "gradient"), number(0)},
                        call.tensor("gradient").dtype())};
  };
  table["AxpyV2"] = [](const Lowering& call) -> Estimates {
    return {scaled_sum(call, call.tensor("x"), call.tensor("y"))};
  };
  table["ForeachAddList"] = table["ForeachMulScalar"] = lower_each_of_list;
}

}  // namespace optape
