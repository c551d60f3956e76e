#pragma once

#include "jobs/trial.h"

namespace optape {

// The call with random data in place of its floats and 8-bit integers, and with
// the engine's outputs for those. Throws Error unless it fails on the engine as
// the original does.
Call make_synthetic(Verifier& verifier, const std::string& engine,
                    const Call& call);

}  // namespace optape
