#pragma once

#include <string>

#include "core/text.h"

namespace optape {

// The flags that select a suite, as they were typed.
struct SuiteOptions {
  std::string lhs_rhs_type;
  std::string acc_type;
  std::string shapes;
  std::string compilation_info;
  std::string requirements;
  std::string dialect;
  std::string shapes_from;
  bool transpose_rhs = false;
  Words mnk;
  Words dynamicity;
  Words data;

  Words as_flags() const;
  // The inverse, for flags from a file: these may name no other. Throws Error.
  static SuiteOptions from_flags(const Words& flags);
};

}  // namespace optape
