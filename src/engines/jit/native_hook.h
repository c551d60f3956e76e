#pragma once

#include "core/file.h"

namespace optape {

// `optape build-hook TORCH_FOLDER 0|1` prints what build_native_hook returns.
// A recorded program runs that, since it does not load the build cache's code.
inline constexpr std::string_view kBuildHookWord = "build-hook";

// The library of shim/torch_hook.cc for the PyTorch in this folder, which is
// built if need be. Throws Error with the reason if there can be none.
Path build_native_hook(const Path& torch, bool has_cxx11_abi);

}  // namespace optape
