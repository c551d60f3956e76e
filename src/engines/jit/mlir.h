#pragma once

#include "core/file.h"
#include "core/text.h"

namespace optape {

// Compiles MLIR with IREE, once, and returns the path of the .vmfb. The target
// follows `device`, as --device names it, unless `flags` choose one. `file` is
// where the text came from, if anywhere.
Path compile_mlir(const std::string& text, const Path& file,
                  const std::string& device, Words flags);

}  // namespace optape
