#pragma once

#include <string_view>

#include "bindings/lowering.h"
#include "core/text.h"

// Core ops by their own names, as `optape.judge` and `--bind` use them. The
// tensors of a call are the inputs, in order; other arguments are attributes.

namespace optape {

struct CoreSignature {
  Words inputs;
  size_t required_inputs;
  Words attributes;
};

Words core_op_names();
bool is_core_op(std::string_view name);
// Throws InvalidCall, with the choices.
CoreSignature core_signature(std::string_view name);
// "eps" for "epsilon", and so on for other libraries' names of attributes.
std::string canonical_name(const std::string& name);

// Throws InvalidCall, with the choices, for an unknown op or attribute.
void require_core_op(std::string_view name, const Arguments& attributes);

// The attributes that a kernel's unnamed numbers usually are, in order.
Words positional_attributes(std::string_view name, bool are_real);

// A call whose arguments have their own names. `unnamed` are the inputs and
// positional attributes that `named` lacks. Throws InvalidCall.
Call make_core_call(const std::string& name, const List& unnamed,
                    const Arguments& named);

Estimates lower_core_op(const Call& call, const Evaluator& evaluator);

// Reads a foreign call as a core op. Its arguments that are named as attributes
// are those, unless `attributes` overrides them.
Estimates lower_as_core_op(const Call& call, std::string_view name,
                           const Arguments& attributes,
                           const Evaluator& evaluator);

}  // namespace optape
