#pragma once

#include "verify/providers.h"

// The references that the graph oracle gives. They throw Unsupported where it
// cannot, and Unavailable where it needs a PyTorch that is not there.

namespace optape {

// For one of PyTorch's operators that has no binding.
Reference operator_reference(const ReferenceRequest& request);

// For a call whose `reference=` or --bind function was traced, or else run.
// `call` is the request's own, or that with what the function gave.
Reference declared_reference(const ReferenceRequest& request, const Call& call);

// For compiled code and for backward passes.
Reference region_reference(const ReferenceRequest& request);

// What they share.

// The stored graph of a call. One of version 1 is first traced anew.
Graph stored_graph(const ReferenceRequest& request, Call& call);

// The type that a graph gives one of its values, if that is a tensor.
std::optional<DType> dtype_of(const Graph& graph, NodeResult value,
                              const Arguments& arguments);

}  // namespace optape
