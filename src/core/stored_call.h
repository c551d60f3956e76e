#pragma once

#include "core/call.h"

// Tapes, dumps and the C API have no fields for a call's grid, `like`,
// `reference` and traced graph. They list them after its arguments, under
// names such as "like.op". Only these two functions know those names.

namespace optape {

// Moves such arguments of a call that was just read into their fields.
void read_stored_fields(Call& call);

// The reverse, for a call that is to be written or shown.
Call as_stored(Call call);

}  // namespace optape
