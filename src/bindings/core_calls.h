#pragma once

#include <string_view>

#include "core/text.h"
#include "ops/schema.h"

// Core ops by their own names, as `optape.judge` and `--bind` use them. The
// tensors of a call are the inputs, in order; other arguments are attributes.

namespace optape {

inline bool is_core_op(std::string_view name) {
  return find_op(name) != nullptr;
}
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

Estimates lower_core_op(const Call& call, const Evaluator& evaluator,
                        const Arguments& judged = {});

// Reads a foreign call as a core op. Its arguments that are named as attributes
// are those, unless `attributes` overrides them.
Estimates lower_as_core_op(const Call& call, std::string_view name,
                           const Arguments& attributes,
                           const Evaluator& evaluator, const Arguments& judged);

// These three apply an op's schema to a call whose arguments have their names.

// The value that stands for an omitted argument: a weight of ones, an addend of
// zeros, the usual scale. Throws InvalidCall if it has no default.
Value default_argument(const Call& call, const std::string& name);
Shape result_shape(const Call& call);
// The recorded type of the first result, or else the one that the op gives.
DType default_result_type(const Call& call);

}  // namespace optape
