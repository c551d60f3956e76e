#pragma once

#include <string_view>

namespace optape {

// Hands bytes to a parser, and uses what it read. Returns false if they were
// refused with an Error; anything else that goes wrong is a bug.
bool parses(std::string_view parser, std::string_view bytes);

}  // namespace optape
