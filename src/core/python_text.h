#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/call.h"

// What Python prints, read without running any of it.

namespace optape {

// Just past the string whose quote is at `start`, or the end of the text.
size_t end_of_string(std::string_view text, size_t start);

// None, a bool, a number, a plain string, a torch dtype, or a tuple, list, dict
// or torch.Size of those. Nothing for any other text.
std::optional<Value> parse_python_literal(std::string_view text);

struct PythonParameter {
  std::string name;
  std::optional<Value> preset;  // Its default, if that is a literal.
  bool is_positional;           // It may be given without its name.
};

// "(x: Tensor, eps: float = 1e-06, *args, out=None)", less *args and **kwargs.
std::vector<PythonParameter> parse_python_signature(std::string_view text);

// The literal defaults of the parameters that a function was not given.
Arguments unused_defaults(const Call& call);

// Python's JSON as standard JSON: NaN and the infinities become
// {"type": "float", "value": TEXT}, and integers beyond 64 bits
// {"type": "int", "repr": TEXT}. Throws Error for very deep nesting.
std::string standard_json(std::string_view text);

}  // namespace optape
