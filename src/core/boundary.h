#pragma once

#include "core/call.h"

namespace optape {

// The tensors that crossed the edge of one call of an nn.Module.
struct Boundary {
  // The numbers are stored on tapes.
  enum class Kind : uint8_t { kInputs, kOutputs, kGradients };

  Kind kind = Kind::kInputs;
  int64_t module_call = 0;  // Counts the module calls of a process, from 1.
  std::string module;       // Its path.
  int64_t thread = 0;
  // A gradient is named as "inputs.0", "outputs.0", or by a parameter's path.
  Arguments tensors = {};

  // A source sets these.
  int64_t process = 0;
  std::optional<int64_t> rank = std::nullopt;
  int64_t next_call = 0;  // The index of the call that began after it.
};

}  // namespace optape
