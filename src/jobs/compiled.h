#pragma once

#include "core/result.h"
#include "worker/torch_worker.h"

namespace optape {

// Whether a call is the run of a compiled graph.
inline bool is_compiled(const Call& call) {
  return call.op == "inductor.graph";
}

// Judges such a call by its stored graph, run in float64. `is_eager` says that
// the outputs come from the plain run itself, which then has no say in their
// budget. Throws what fallback_reference throws.
Judgement judge_compiled(TorchWorker& worker, const Call& call,
                         const Outcome& outcome, Numerics numerics,
                         bool is_eager);

}  // namespace optape
