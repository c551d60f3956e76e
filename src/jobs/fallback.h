#pragma once

#include <string>

#include "bindings/bindings.h"
#include "judge/judge.h"
#include "worker/torch_worker.h"

namespace optape {

// The call with every float tensor and dtype widened.
Call in_float64(Call call);

// The reference for an operator with no budget of its own: PyTorch, or the
// function that `binding` names, run in float64. `outputs` are the ones to be
// judged, computed on `device`. Throws Unsupported or Unavailable, with the
// reason, where there is none.
Reference fallback_reference(TorchWorker& worker, const Call& call,
                             const UserBinding* binding,
                             const Arguments& outputs,
                             const std::string& device, Numerics numerics);

// The same from the runs that `reference=` stored with a function's call.
Reference stored_reference(const Call& call, const Outcome& outcome,
                           Numerics numerics);

}  // namespace optape
