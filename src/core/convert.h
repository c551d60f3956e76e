#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace optape {

// Converts `count` elements; strides are in elements. Floats round to nearest
// even, floats truncate to integers, and integers wrap. Complex and packed
// elements can only be copied.
void convert(DType from, const void* source, int64_t source_stride, DType to,
             void* target, int64_t target_stride, int64_t count);

}  // namespace optape
