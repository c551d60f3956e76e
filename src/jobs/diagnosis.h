#pragma once

#include "core/call_json.h"

// What is installed, and whether it works.

namespace optape {

// The object of `show-config --json`. Whatever is missing has an entry in its
// "remedies".
Json describe_installation();

struct CheckResult {
  enum class Level : uint8_t { kOk, kWarning, kError };
  Level level;
  std::string subject;
  std::string text;
};

// Runs a real call on each engine that is present.
std::vector<CheckResult> check_installation();

}  // namespace optape
