#pragma once

#include "core/text.h"

namespace optape {

// "; did you mean X?" for the known word that is nearest, or nothing if none is
// near.
std::string did_you_mean(std::string_view word, const Words& known);

}  // namespace optape
