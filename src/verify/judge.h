#pragma once

#include <vector>

#include "core/result.h"
#include "ops/estimate.h"
#include "verify/comparison.h"

namespace optape {

// What a call should have produced, output by output.
struct Reference {
  Method method;
  std::vector<Estimate> outputs;
  // The numerics settings that would widen a simulated budget.
  Numerics relevant = {};
  // If not empty, why agreeing with it is not enough to pass.
  std::string doubt = {};
  // Set where more than the outputs is judged, as within compiled code.
  std::function<Judgement(Detail)> judge_as_a_whole = nullptr;
};

// `outputs` are as Outcome::outputs() lists them, with their elements.
Judgement judge(const Reference& reference, const Arguments& outputs,
                Detail detail = Detail::kFull);

}  // namespace optape
