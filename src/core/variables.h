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
  // If it is unset, the same name with MATE_ or FLASHINFER_ in front counts.
  bool has_library_names = false;

  // The name by which it is set, or nothing.
  std::string setter() const;
  std::string value() const;
};

std::span<const Variable> variables();

// Null for a variable of other programs.
const Variable* find_variable(std::string_view name);

}  // namespace optape
