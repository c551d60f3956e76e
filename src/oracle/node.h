#pragma once

#include <optional>
#include <vector>

#include "oracle/run.h"

namespace optape {

using ResultTypes = std::vector<std::optional<DType>>;

// Computes one node. It tries in turn the oracle's rule, the operator's
// binding, PyTorch's decomposition and PyTorch's float64 kernel. `depth` counts
// the decompositions around it. Throws Unsupported if none of them serves.
Tensors evaluate_node(const Call& call, const ResultTypes& dtypes,
                      GraphRun& run, int depth);

// The call with every float tensor and dtype widened.
Call in_float64(Call call);

// Whether the operator's results are views of its input.
bool is_view_operator(const std::string& op);

}  // namespace optape
