#pragma once

#include <string>

#include "core/call.h"

// What goes without saying in a call of a core op whose arguments are named.

namespace optape {

// The value that stands for an absent argument: a weight of ones, an addend of
// zeros, the usual scale. None for a mask, which has no need of one. Throws
// InvalidCall for an argument that has no default.
Value default_argument(const Call& call, const std::string& name);

// The shape of the first result.
Shape result_shape(const Call& call);

// That of the data, except that products of narrow integers are i32 and
// comparisons are bool.
DType default_result_type(const Call& call);

}  // namespace optape
