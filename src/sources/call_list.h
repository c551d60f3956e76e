#pragma once

#include "sources/source.h"

namespace optape {

// Calls that were made up in memory, with their ids.
std::unique_ptr<Source> make_call_list(std::vector<Call> calls);

}  // namespace optape
