#pragma once

#include "engines/module/kernel_launch.h"
#include "verify/verifier.h"

namespace optape {

// All that a test needs to run one call and to judge it.
struct Reproducer {
  struct Check {
    std::string name;     // Its bounds are stored under this.
    std::string written;  // The argument that holds it, for a function.
    size_t position = 0;  // Else its place among the outputs.
    std::optional<DType> dtype;
  };

  Call original;
  Call call;  // The same, or as the user's kernel takes it.
  std::optional<KernelLaunch> launch;
  Words imports;
  std::string device;
  double timeout_seconds = 0;
  std::vector<Check> checks;
  Arguments bounds;
};

// Throws Unsupported for a call that a script cannot make, or that it may not:
// a tape names what is to be called, and may be a stranger's.
Reproducer reproducer_of(const Call& call, const std::string& engine,
                         const JudgingOptions& judging);

}  // namespace optape
