#pragma once

#include "core/file.h"
#include "core/text.h"

namespace optape {

// The names that a 64-bit shared library defines, read without loading it.
Words exported_symbols(const Path& library);

}  // namespace optape
