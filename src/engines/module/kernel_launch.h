#pragma once

#include "engines/jit/module.h"

namespace optape {

// One call of a user's kernel.
struct KernelLaunch {
  Module module;
  Kernel kernel;
  std::string device;
  Call call;            // As a core op.
  Arguments arguments;  // In the kernel's order.
  Words written;
};

}  // namespace optape
