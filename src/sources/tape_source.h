#pragma once

#include <memory>

#include "sources/source.h"

namespace optape {

// The calls of every stream of a tape, stream by stream. A call's id is
// "STREAM:NUMBER".
std::unique_ptr<Source> open_tape(const Path& folder);

}  // namespace optape
