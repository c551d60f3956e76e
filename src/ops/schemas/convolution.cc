#include "ops/convolution.h"
#include "ops/schema.h"

namespace optape {
namespace {

Estimates evaluate_convolution(const Lowering& call) {
  return {convolution(
      call.evaluator(), call.tensor("x"), call.tensor("weight"),
      call.optional_tensor("bias"),
      {call.integers("stride", {1}), call.integers("padding", {0}),
       call.integers("dilation", {1}), call.flag("transposed"),
       call.integers("output_padding", {0}), call.integer("groups", 1)})};
}

const bool kHasConvolution = add_op({
    .name = "convolution",
    .summary =
        "PyTorch's convolution of `x` [N, C, ...], in any number of axes",
    .inputs = {"x", "weight", "bias"},
    .required_inputs = 2,
    .attributes = {"stride", "padding", "dilation", "transposed",
                   "output_padding", "groups"},
    .evaluate = evaluate_convolution,
});

}  // namespace
}  // namespace optape
