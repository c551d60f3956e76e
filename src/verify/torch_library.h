#pragma once

#include "oracle/simulation.h"
#include "verify/providers.h"

namespace optape {

// Runs the graph oracle for a request, with its PyTorch worker for any operator
// that the oracle does not know. It fills in what the request says of the
// kernel. Throws Unavailable if PyTorch is needed and is not there.
Simulated simulate_for(const ReferenceRequest& asked,
                       SimulationRequest request);

// The 16-bit type among a call's tensors; the coarser one if there are two.
std::optional<DType> narrow_type_of(const Call& call);

// A run in float64 cannot tell which float type a call should return, but that
// is never coarser than all that its arguments have or name.
DType permitted_type(const Call& call, DType returned);

}  // namespace optape
