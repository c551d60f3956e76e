#pragma once

#include "jobs/diff/plan.h"

namespace optape {

// Plans for two runs that give a model the same tokens in other shapes: prefill
// and decode, a sequence and a batch, padded and packed. Returns false, and
// leaves the plan as it was, if they are not such runs.
bool plan_by_rows(Plan& plan);

}  // namespace optape
