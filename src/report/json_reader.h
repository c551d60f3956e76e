#pragma once

#include "core/file.h"
#include "core/result.h"

namespace optape {

// What results_as_json wrote. That of a shard is whole. Throws Error.
Results read_results(const Path& file);

}  // namespace optape
