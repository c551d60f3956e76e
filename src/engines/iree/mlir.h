#pragma once

#include <string>

#include "core/call.h"

namespace optape {

// A function `main` for a core op in the form of ops/offload.h, with static
// shapes. It takes the call's tensors in order, and sums in at least 32 bits.
// Products are of rank 3. Throws Unsupported for a type that MLIR lacks.
std::string mlir_for(const Call& call, const TensorValue& result);

}  // namespace optape
