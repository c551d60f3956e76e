#pragma once

#include "core/call.h"

// Some of PyTorch's kernels return memory that they allocate and never fill, or
// fill only in part. Its bytes differ from run to run and mean nothing, so
// whatever compares two runs first takes them out.

namespace optape {

// The outcome with None for each such result, and zeros for unwritten rows.
Outcome without_unwritten(const Call& call, Outcome outcome);

// The same for a whole call. It also drops the arguments through which a
// backward operator is handed such memory.
Call without_unwritten(Call call);

}  // namespace optape
