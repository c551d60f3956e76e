#pragma once

#include "ops/codes.h"
#include "ops/quantised.h"

// A product kernel may quantise its activations before it multiplies. That is
// repeated here step for step, so the loss is in the value and not in the
// budget.

namespace optape {

// One way to do so.
struct ActivationRule {
  enum class Scale : uint8_t {
    kSymmetric,     // The largest magnitude becomes the highest code.
    kHalfStepMore,  // It becomes half a step more, as 127.5.
    kAsymmetric,    // The range, with 0 in it, is spread over all codes.
    kPowerAbove,    // kSymmetric, raised to a power of two.
    kPowerBelow,    // The largest value gets the highest exponent, as in MX.
  };
  static constexpr int64_t kRow = INT64_MAX - 1;
  static constexpr int64_t kTensor = INT64_MAX;

  CodeRange codes;
  Scale scale = Scale::kSymmetric;
  int64_t group = kRow;
  DType divides_in = DType::kF32;  // The scale's type when the codes are made,
  DType stored_in = DType::kF32;   // and when they are multiplied.
  std::optional<double> least_scale = std::nullopt;
};
using ActivationRules = std::vector<ActivationRule>;

// Those that the settings allow, the commonest first.
ActivationRules declared_activation_rules(Numerics numerics, DType activations,
                                          DType weights);

struct QuantisedActivations {
  Tensor values;
  // How far each may lie from that, mostly 0: a near tie may go either way.
  Tensor doubts;
};

// Quantises `a` by the rule that best explains a sample of the kernel's own
// product, less any addend. Without that it takes the first. Returns nothing if
// the product is best explained by no quantising at all and `may_skip`.
std::optional<QuantisedActivations> quantise_activations(
    const Tensor& a, const QuantisedMatrix& b, const ActivationRules& rules,
    bool may_skip, const std::function<double(int64_t, int64_t)>& product_at);

}  // namespace optape
