#pragma once

#include "core/file.h"
#include "verify/verifier.h"

namespace optape {

// Writes the flags with which run-module verifies the call, and says on stderr
// what they do not keep. Throws Unsupported.
void export_flagfile(const Call& call, const std::string& engine,
                     const JudgingOptions& judging, const Path& file);

}  // namespace optape
