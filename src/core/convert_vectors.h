#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace optape {

// `convert` for contiguous elements, a vector at a time. Returns how many of
// the first it has done, which is none for a rare pair of types.
int64_t convert_vectors(DType from, const void* source, DType to, void* target,
                        int64_t count);

}  // namespace optape
