#pragma once

#include <string>

#include "core/call.h"
#include "core/text.h"

namespace optape {

// An argument as a command line spells it: true, None, 3, 1e-5, [0,1], the name
// of a dtype where `name` ends in dtype, or else text.
Argument parse_attribute(const std::string& name, const std::string& text);

// Throws UsageError for anything but true, false, 1 and 0. Nothing means true.
bool parse_switch(const std::string& name, const std::string& text);

}  // namespace optape
