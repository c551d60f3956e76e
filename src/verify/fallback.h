#pragma once

#include "verify/providers.h"

// References that are runs in float64, with a budget from nudged inputs. They
// throw Unsupported if the run gives nothing to compare.

namespace optape {

// The call with every float tensor and dtype widened.
Call in_float64(Call call);

// Runs PyTorch's operator, or the function that `binding` names. Throws
// Unavailable without PyTorch.
Reference fallback_reference(const ReferenceRequest& asked,
                             const UserBinding* binding);

// Uses the runs that `reference=` stored with a function's call.
Reference stored_reference(const Call& call, const Outcome& outcome,
                           Numerics numerics);

}  // namespace optape
