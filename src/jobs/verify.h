#pragma once

#include "jobs/selection.h"
#include "verify/collectives.h"
#include "verify/verifier.h"

namespace optape {

// Judges each recorded output on the call's own recorded inputs.
Results verify(const Source& source, const CallSelection& selection,
               const JudgingOptions& options, const Progress& progress = {});

// The same for one call of the source.
CallResult verify_call(Call& call, const Source& source,
                       const Collectives& collectives, Verifier& verifier);

// Reads no tensors: a call is incomplete if it never returned, else unchecked.
Results survey(const Source& source, const CallSelection& selection);

}  // namespace optape
