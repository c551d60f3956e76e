#pragma once

#include <map>

#include "core/file.h"

// A pack is a tar archive of plain files in one zstd frame with a checksum, so
// `tar xf` opens it too.

namespace optape {

bool is_pack(const Path& file);

// The files to pack, by the names that they get in the pack.
using PackMembers = std::map<Path, Path>;

// The file must be new, and is there whole or not at all.
void write_pack(const Path& file, const PackMembers& members);

// Into an empty folder. Throws Error for damage, links, names that lead outside
// it, and more content than docs/limits.md allows.
void unpack(const Path& file, const Path& folder);

}  // namespace optape
