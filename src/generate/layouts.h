#pragma once

#include "core/text.h"
#include "core/value.h"

// The ways in which a tensor can lie in memory, by the names in docs/test.md.

namespace optape {

Words layouts_for_rank(int64_t rank);

// Sets the strides or the offset. Throws InvalidCall for any other name.
void lay_out(TensorValue& tensor, const std::string& layout);

}  // namespace optape
