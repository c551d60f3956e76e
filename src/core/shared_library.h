#pragma once

#include <dlfcn.h>

#include <string>

#include "core/error.h"

namespace optape {

// A library that stays open until the process ends.
class SharedLibrary {
 public:
  // Kernel modules need not link the runtime, so its symbols are made global.
  explicit SharedLibrary(const std::string& path)
      : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL)) {
    if (handle_ == nullptr) throw Unavailable("{}", dlerror());
  }

  template <typename... Parameters>
  int call(const std::string& name, Parameters... parameters) const {
    void* function = dlsym(handle_, name.c_str());
    if (function == nullptr) throw Unavailable("{}", dlerror());
    return reinterpret_cast<int (*)(Parameters...)>(function)(parameters...);
  }

 private:
  void* handle_;
};

}  // namespace optape
