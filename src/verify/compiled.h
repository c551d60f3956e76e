#pragma once

#include "verify/providers.h"

namespace optape {

// Judges the run of a compiled region by its stored graph, run in float64.
Judgement judge_compiled(const ReferenceRequest& request);

}  // namespace optape
