#pragma once

#include "core/file.h"

namespace optape {

// "cublasLt" or "nvrtc", as dlopen takes it: from the loader's path, the
// toolkit, or NVIDIA's wheels. Throws Unavailable.
std::string find_cuda_library(const std::string& name);

// The cuda engine's kernels for an architecture such as "90", compiled by NVRTC
// and cached.
Path compile_cuda_kernels(const std::string& architecture);

}  // namespace optape
