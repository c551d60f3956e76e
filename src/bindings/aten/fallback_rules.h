#pragma once

#include <string>

#include "core/call.h"

// What a run in float64 cannot tell about some of PyTorch's operators.

namespace optape {

// Why running this operator in float64 says nothing about a call, or nothing.
std::string fallback_obstacle(const Call& call);

// Whether an output is a workspace, or otherwise differs between back ends.
bool is_unspecified_output(const Call& call, size_t output);

// Whether PyTorch's kernels sum this output in the tensor's own 16-bit type.
bool sums_in_storage_type(const Call& call, size_t output);

}  // namespace optape
