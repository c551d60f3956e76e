#pragma once

#include "core/file.h"
#include "jobs/verifier.h"

namespace optape {

// The flags with which `optape run-module` runs and verifies a loaded call.
// Large tensors go beside the file. Returns what the flags cannot say.
Words export_flagfile(const Call& call, const std::string& engine,
                      const JudgingOptions& judging, const Path& file);

}  // namespace optape
