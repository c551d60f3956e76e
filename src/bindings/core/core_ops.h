#pragma once

#include <string_view>

#include "bindings/lowering.h"

// Core ops by their own names, as `optape.judge` and `--bind` use them. The
// tensors of a call are the inputs, in order; other arguments are attributes.

namespace optape {

// Throws InvalidCall, with the choices, for an unknown op or attribute.
void require_core_op(std::string_view name, const Arguments& attributes);

Estimates lower_core_op(const Call& call, const Evaluator& evaluator);

// Reads a foreign call as a core op. Its arguments that are named as attributes
// are those, unless `attributes` overrides them.
Estimates lower_as_core_op(const Call& call, std::string_view name,
                           const Arguments& attributes,
                           const Evaluator& evaluator);

}  // namespace optape
