#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/text.h"

namespace optape {

struct Flag {
  std::string name;  // Without its dashes.
  std::optional<std::string> value;
  std::string place;  // "flags.txt:3: ", or nothing on the command line.
};

// Reads a command line as IREE's tools do: --name=value, with each
// --flagfile=PATH expanded in place. A value may also follow its flag as a word
// of its own; any other word, which IREE would ignore, is refused.
std::vector<Flag> read_flags(const Words& words);

}  // namespace optape
