#include <cmath>

#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "core/error.h"
#include "core/statistics.h"
#include "ops/elementwise.h"

namespace optape {
namespace {

// Any mask is right if it keeps about as many elements as it should.
Estimate plausible_mask(const Tensor& mask, double keep) {
  Estimate estimate = Estimate::exact(mask);
  estimate.shared_error = [keep](const Tensor& actual) -> std::string {
    const auto count = static_cast<double>(actual.numel());
    const double kept = count == 0 ? 0 : statistics_of(actual).mean * count;
    // Bernstein's inequality puts a larger gap below one chance in 10^9.
    const double gap = 6.6 * std::sqrt(count * keep * (1 - keep)) + 15;
    if (std::abs(kept - keep * count) <= gap) return {};
    return fmt::format("keeps {:.0f} of {:.0f} elements, expected about {:.0f}",
                       kept, count, keep * count);
  };
  return estimate;
}

// The kernel returns its mask, and the output is judged given that.
Estimates lower_dropout(const Lowering& call) {
  const Tensor input = call.tensor("input");
  const double rate = call.real("p");
  const double keep = call.flag("train", true) ? 1 - rate : 1;
  const Tensor mask = call.judged(1);
  if (!mask.defined() || mask.shape() != input.shape() || input.numel() == 0)
    throw Unsupported("dropout without its mask");
  const DType dtype = input.dtype();
  const Estimate kept =
      elementwise(call.evaluator(), "mul",
                  {Estimate::exact(input), Estimate::exact(mask)}, dtype);
  // The CPU holds the scale in the data's type.
  const Estimate scale =
      may_round(number(keep == 0 ? 0 : 1 / keep),
                call.ran_on_cpu() ? dtype : arithmetic_type_for(dtype));
  return {elementwise(call.evaluator(), "mul", {kept, scale}, dtype),
          plausible_mask(mask.to(DType::kBool), keep)};
}

}  // namespace

void add_aten_dropout(BindingTable& table) {
  table["native_dropout"] = lower_dropout;
}

}  // namespace optape
