#include "core/error.h"
#include "ops/norm.h"
#include "ops/schema.h"

namespace optape {
namespace {

double required_eps(const Lowering& call) {
  if (!call.has("eps")) {
    throw InvalidCall(
        "{}: eps is part of the call and is never guessed; give it",
        call.call().op);
  }
  return call.real("eps");
}

std::optional<Value> neutral_weights(const Lowering& call,
                                     const std::string& name) {
  if ((name != "weight" && name != "bias") || call.shape("x").empty())
    return std::nullopt;
  return Value{TensorValue::of(Tensor::full(call.layout("x").dtype,
                                            {call.shape("x").back()},
                                            name == "weight" ? 1 : 0))};
}

const bool kHasRmsNorm = add_op({
    .name = "rms_norm",
    .summary = "`x / sqrt(mean(x^2) + eps) * weight`, along the last axis",
    .inputs = {"x", "weight"},
    .attributes = {"eps"},
    .evaluate = [](const Lowering& call) -> Estimates {
      return {rms_norm(call.evaluator(), call.tensor("x"), 1,
                       call.optional_tensor("weight"), required_eps(call))
                  .output};
    },
    .shape_rule = shape_of_x,
    .default_rule = neutral_weights,
    .kernel_parameters = {"x", "weight", "eps"},
});

const bool kHasLayerNorm = add_op({
    .name = "layer_norm",
    .summary = "`(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`, along "
               "the last axis",
    .inputs = {"x", "weight", "bias"},
    .attributes = {"eps"},
    .evaluate = [](const Lowering& call) -> Estimates {
      return {layer_norm(call.evaluator(), call.tensor("x"), 1,
                         call.optional_tensor("weight"),
                         call.optional_tensor("bias"), required_eps(call))
                  .output};
    },
    .shape_rule = shape_of_x,
    .default_rule = neutral_weights,
    .kernel_parameters = {"x", "weight", "bias", "eps"},
});

}  // namespace
}  // namespace optape
