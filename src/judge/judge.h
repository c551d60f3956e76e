#pragma once

#include <vector>

#include "core/result.h"
#include "judge/comparison.h"
#include "ops/estimate.h"

namespace optape {

// The fallback's budget is a heuristic; within this factor it only suspects.
inline constexpr double kFallbackLeeway = 4;

// What a call should have produced, output by output.
struct Reference {
  Method method;
  std::vector<Estimate> outputs;
};

// `outputs` are as Outcome::outputs() lists them, with their elements.
Judgement judge(const Reference& reference, const Arguments& outputs,
                Detail detail = Detail::kFull);

}  // namespace optape
