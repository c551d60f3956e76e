#pragma once

#include "core/result.h"

namespace optape {

// Measures what all threads of the host can do, in about half a second.
Ceilings measure_ceilings();

// Reads so much that no cache holds anything else.
void clear_caches();

}  // namespace optape
