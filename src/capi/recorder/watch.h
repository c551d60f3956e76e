#pragma once

#include <optional>
#include <string>

#include "core/call.h"

// For --stop-on: looks at each call of this thread as it begins and ends.

namespace optape {

void watch_inputs(int64_t token, const Call& call);

// Says what happened, if the call made a NaN, or an infinity where that counts.
std::optional<std::string> watch_outputs(int64_t token, const Outcome& outcome,
                                         bool minds_infinity);

// The same for an infinity that this thread was still following.
std::optional<std::string> end_watch();

}  // namespace optape
