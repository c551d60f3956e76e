#pragma once

#include "core/call.h"
#include "engines/jit/module.h"

// Fits a call in the standard form of ops/offload.h to what a kernel declares.

namespace optape {

// The equal call that the kernel can take, apart from its batch axes. Throws
// Unsupported where there is none.
Call adapt_to_kernel(const Kernel& kernel, const Arguments& arguments,
                     DType result);

// "f16", or "i8-i32": the types of the data and the result, without repeats.
std::string dtype_key(const Call& call, DType result);

}  // namespace optape
