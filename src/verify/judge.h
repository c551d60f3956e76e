#pragma once

#include <vector>

#include "core/result.h"
#include "ops/estimate.h"
#include "verify/comparison.h"

namespace optape {

// The fallback's budget is a heuristic; within this factor it only suspects.
inline constexpr double kFallbackLeeway = 4;

// What a call should have produced, output by output.
struct Reference {
  Method method;
  std::vector<Estimate> outputs;
  // Set in place of `outputs` where the budgets depend on what a first
  // comparison shows, as those of a compiled graph do.
  std::function<Judgement()> judge_as_a_whole = nullptr;
};

// `outputs` are as Outcome::outputs() lists them, with their elements.
Judgement judge(const Reference& reference, const Arguments& outputs,
                Detail detail = Detail::kFull);

}  // namespace optape
