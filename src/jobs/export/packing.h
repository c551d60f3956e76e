#pragma once

#include "core/file.h"
#include "core/text.h"

namespace optape {

// Packs the files of a source's folder that optape reads, and no others. The
// program's arguments and the values of its environment are left out of them.
// Returns a sentence for each file of the source that could not be packed.
Words pack_source(const Path& folder, const Path& pack);

}  // namespace optape
