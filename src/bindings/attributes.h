#pragma once

#include <string>

#include "core/call.h"
#include "core/text.h"

namespace optape {

// An argument as a command line spells it: true, None, 3, 1e-5, [0,1], the name
// of a dtype where `name` ends in dtype, or else text.
Argument parse_attribute(const std::string& name, const std::string& text);

// The values of --attr NAME=VALUE. A value may also be a tensor, as --input
// takes it. Of two with one name the last holds. Throws UsageError.
Arguments parse_attributes(const Words& texts);

// Throws UsageError for anything but true, false, 1 and 0. Nothing means true.
bool parse_switch(const std::string& name, const std::string& text);

}  // namespace optape
