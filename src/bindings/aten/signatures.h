#pragma once

#include <string>

#include "core/call.h"

// The parameters of the operators that have a binding, so that one can be
// called without PyTorch. `op` is like "aten.add" or "aten.add.Tensor".

namespace optape {

bool has_aten_signature(const std::string& op);

// A call as PyTorch would record it: of the first overload that fits, with its
// arguments named and its defaults filled in. Throws InvalidCall.
Call make_aten_call(const std::string& op, const List& inputs,
                    const Arguments& attributes);

}  // namespace optape
