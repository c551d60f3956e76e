#pragma once

#include <string>

#include "core/call.h"

// Calls as `list` and `show` print them.

namespace optape {

std::string call_as_line(const Call& call);
std::string call_as_json(const Call& call);

// Where it came from, and its arguments without their elements.
std::string call_in_brief(const Call& call);

// With the statistics and up to `most_values` elements of each loaded tensor.
std::string call_in_detail(const Call& call, int64_t most_values);
std::string call_in_detail_as_json(const Call& call, int64_t most_values);

}  // namespace optape
