#pragma once

#include "core/call.h"

namespace optape {

// A call into a large tensor is stored with only the region that it can touch.
// These rewrite it as the equal call on that region alone: the tensor shrinks,
// and the indices into it are renumbered. The elements must be loaded.
void narrow_to_regions(Arguments& arguments);
void narrow_to_regions(Outcome& outcome);

}  // namespace optape
