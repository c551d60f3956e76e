#pragma once

#include "core/call.h"

// What OPTAPE_LOGLEVEL prints of a call.

namespace optape {

// A line for each value, with statistics of the tensors that have elements.
std::string log_lines(const Arguments& values);

// A line for each default of a function that the call left unused.
std::string unused_default_lines(const Call& call);

}  // namespace optape
