#pragma once

#include "jobs/selection.h"
#include "jobs/verifier.h"

namespace optape {

// Runs each call again on an engine, and judges the new outputs beside the
// recorded ones. Throws Unavailable where the engine cannot work here.
Results replay(const Source& source, const CallSelection& selection,
               const JudgingOptions& options, const std::string& engine_name,
               const Progress& progress = {});

// Sets `execution`, or returns the verdict of a call that the engine did not
// run.
std::optional<Judgement> try_to_run(Engine& engine, const Call& call,
                                    const Repeats& repeats,
                                    Execution& execution);

}  // namespace optape
