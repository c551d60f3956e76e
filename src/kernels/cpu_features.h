#pragma once

#include "core/text.h"

namespace optape {

// As Linux names them.
const Words& cpu_features();

// By Linux's name or LLVM's: "avx512_vnni" or "avx512vnni".
bool has_cpu_feature(std::string_view name);

// The instruction sets that the kernels have and this CPU runs, best first.
Words cpu_targets();

}  // namespace optape
