#pragma once

#include <string>

#include "formats/cursor.h"

// NumPy's format, versions 1 to 3, in either byte order and either memory
// order. Structured, text and object arrays are refused.
//
//   \x93NUMPY, u8 major, u8 minor, header length (u16 in version 1, else u32),
//   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }, the elements

namespace optape {

// Reads the array at the cursor; a file may hold several, back to back. NumPy
// has no name for bf16 and fp8. Where the file does not tell which is meant,
// `hint` does, and else the commonest type of that width is assumed.
Array read_npy(Cursor& cursor, const std::optional<ElementType>& hint = {});

// What goes before the elements. Throws Error for packed types.
std::string npy_header(const ArrayType& type);

}  // namespace optape
