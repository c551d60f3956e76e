#pragma once

#include <optional>
#include <string>

#include "engines/jit/module.h"

// Completes what a user declared about a kernel, from its name and its types.

namespace optape {

// The core op that a name such as "my_gemm" suggests, or nothing.
std::string op_suggested_by(const std::string& name);

// The arguments of a kernel for `op`: its inputs in order, then its output
// unless it returns one, with attributes wherever it takes numbers. `metadata`
// is what the library says of the function, if anything. Throws UsageError
// where the types do not fit.
Words deduce_arguments(const Kernel& kernel, const std::string& metadata);

}  // namespace optape
