#pragma once

#include <string>
#include <vector>

#include "core/file.h"
#include "formats/operand.h"

namespace optape {

struct VmFunction {
  std::string name;
  std::vector<Slot> parameters;
  std::vector<Slot> results;
  // It takes two fences after `parameters`, which the runtime's tool supplies.
  bool is_asynchronous = false;
};

struct VmModule {
  std::string name;
  std::vector<VmFunction> functions;
};

// A native program of IREE's runtime wheel. Throws Unavailable.
Path iree_program(const std::string& name);

VmModule inspect_vmfb(const Path& file);

// Printed by a relay before each result, and after the last.
inline constexpr int64_t kRelayMark = 8029871623450918273;

// iree-run-module either prints a result, which tells its type, or writes its
// bytes. A relay is a module whose one function calls `function` and returns
//
//   mark, result 0, mark, result 1, ..., mark, result 0, result 1, ...
//
// so that one run gives both. Returns false where it cannot be assembled.
bool write_relay(const VmModule& module, const VmFunction& function,
                 const Path& file);

}  // namespace optape
