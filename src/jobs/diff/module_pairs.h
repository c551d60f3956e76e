#pragma once

#include <array>

#include "jobs/diff/outline.h"

// Which module calls of two runs, and which of their tensors, are the same.
// A pass is a call of a module that no other module made.

namespace optape {

using PlacePairs = std::vector<std::array<int64_t, 2>>;

Shape passes_of(const Outline& outline);

// The module calls within two passes, by path and by turn.
PlacePairs pair_module_calls(const Outline& a, int64_t pass_a, const Outline& b,
                             int64_t pass_b);

// The marks of two module calls. There are none if one takes more streams of
// activations than the other, as a norm that also adds the residual does: its
// tensors then mean something else.
std::vector<std::array<const Mark*, 2>> pair_marks(const Outline& a,
                                                   int64_t call_a,
                                                   const Outline& b,
                                                   int64_t call_b);

// "its output", "the gradient of `weight`"
std::string name_of(const Mark& mark, const ModuleCall& call);

// The module that made a forward mark's tensor. Empty for a gradient, and for
// an input of a pass.
std::string maker_of(const Mark& mark, const Outline& outline, int64_t call);

// Whether it is the main output of one of a stack of layers.
bool ends_layer(const Mark& mark, const ModuleCall& call);

}  // namespace optape
