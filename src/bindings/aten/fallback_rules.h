#pragma once

#include <initializer_list>
#include <string>

#include "core/call.h"

// What a run in float64 cannot tell about some of PyTorch's operators.

namespace optape {

bool is_one_of(const Call& call, std::initializer_list<std::string_view> names);
// How often the commonest index occurs.
int64_t most_repeats(const Tensor& indices);

// Why running this operator in float64 says nothing about a call, or nothing.
std::string fallback_obstacle(const Call& call);

// Whether an output is a workspace, or otherwise differs between back ends.
bool is_unspecified_output(const Call& call, size_t output);

// Whether a row of an attention's backward lies wholly under a huge mask, so
// that its log-sum-exp has lost the scores.
bool has_absorbed_scores(const Call& call);

}  // namespace optape
