#pragma once

#include "core/file.h"
#include "tools/matmul_tests/tables.h"

namespace optape {

// The distinct products of a source, in order; of a batch, one matrix. It reads
// no tensors. Throws Error where there is none.
std::vector<MatmulShape> shapes_used_by(const Path& path);

}  // namespace optape
