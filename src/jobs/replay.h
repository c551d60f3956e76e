#pragma once

#include "jobs/selection.h"
#include "verify/agreement.h"
#include "verify/verifier.h"

namespace optape {

struct ReplayOptions {
  std::string engine = "auto";
  bool runs = true;
  bool compares = true;
  // A fixed one takes the place of every budget.
  AgreementRule rule = {};
  int64_t repeats = 1;
};

// Runs each call again on an engine, and judges the new outputs beside the
// recorded ones. Throws Unavailable where the engine cannot work here.
Results replay(const Source& source, const CallSelection& selection,
               const JudgingOptions& judging, const ReplayOptions& options,
               const Progress& progress = {});

// Sets `execution`, or returns the verdict of a call that the engine did not
// run.
std::optional<Judgement> try_to_run(Engine& engine, const Call& call,
                                    const Repeats& repeats,
                                    Execution& execution);

}  // namespace optape
