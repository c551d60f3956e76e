#pragma once

#include "verify/judge.h"

namespace optape {

// Judges what a library function returned and wrote, by a reference in the form
// of bindings/functions.h.
Judgement judge_function(const Call& call, const Reference& reference,
                         const Outcome& outcome, Detail detail = Detail::kFull);

}  // namespace optape
