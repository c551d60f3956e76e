#pragma once

#include "engines/jit/cache.h"
#include "engines/jit/module.h"
#include "engines/jit/ninja.h"

namespace optape {

enum class BuildStatus : uint8_t { kAot, kJit, kNotCompiled };

// "AOT", "JIT Compiled" or "Not Compiled".
std::string_view name_of(BuildStatus status);

// libtvm_ffi.so. Throws Unavailable.
Path tvm_ffi_runtime();

// The builds of a module with today's flags, compilers and architectures.
class ModuleBuild {
 public:
  explicit ModuleBuild(Module module);

  const Module& module() const { return module_; }
  const CacheEntry& aot() const { return aot_; }
  const CacheEntry& jit() const { return jit_; }

  // These two compile nothing. A ready-made library counts as AOT.
  BuildStatus status() const;
  std::vector<BuildStep> compile_steps(const Path& object_folder) const;

  // The library to load, which is built if need be.
  Path library() const;
  void build_ahead() const;

 private:
  std::vector<Path> build_in(const Path& scratch) const;

  Module module_;
  std::vector<Words> source_flags_;
  Words link_flags_;
  CacheEntry aot_;
  CacheEntry jit_;
};

}  // namespace optape
