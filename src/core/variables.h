#pragma once

#include <span>
#include <string>
#include <string_view>

// The environment variables that optape reads. docs/environment.md is what
// `optape env --markdown` prints of them.

namespace optape {

struct Variable {
  std::string_view name;
  std::string_view preset;  // Empty where `meaning` tells what happens unset.
  std::string_view meaning;
  bool has_mate_name = false;  // MATE_ for OPTAPE_ counts if it is unset.

  // The name by which it is set, or nothing.
  std::string setter() const;
  std::string value() const;
};

std::span<const Variable> variables();

// Null for a variable of other programs.
const Variable* find_variable(std::string_view name);

}  // namespace optape
