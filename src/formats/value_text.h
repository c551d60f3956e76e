#pragma once

#include <string>
#include <string_view>

#include "formats/array.h"

// Arrays as text, in IREE's spelling: 2x2xf32=[1 2][3 4]. What IREE would
// misread in silence, such as 1.9 for an integer, is refused.

namespace optape {

// The part after the =. No element means zeros, and one fills the array. Throws
// Error with the cause.
Array parse_elements(const ArrayType& type, std::string_view data);

std::string format_element(const Array& array, int64_t position);

// Type and elements. Past `budget` elements, unless that is negative, rows end
// in "...".
std::string format_array(const Array& array, int64_t budget);

}  // namespace optape
