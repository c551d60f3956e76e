#pragma once

#include "bindings/core/core_ops.h"

// What each core op takes, and how it reads that.

namespace optape {

struct CoreOp {
  Words inputs;
  size_t required_inputs;
  Words attributes;
  Binding binding;
};

// Throws InvalidCall, with the choices.
CoreOp core_op(std::string_view name);

}  // namespace optape
