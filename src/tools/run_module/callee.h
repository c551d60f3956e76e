#pragma once

#include <memory>

#include "sources/command_line.h"
#include "tools/run_module/run_module.h"

namespace optape {

struct Invoked {
  Operands results;
  Execution execution = {{}, "optape", {}};  // Without its outcome.
  int64_t duration_ns = 0;                   // Where the callee can tell.
};

// What `optape run-module` calls.
class Callee {
 public:
  virtual ~Callee() = default;

  virtual Words functions() = 0;
  // What its first parameters take, and then all others.
  virtual std::pair<std::vector<Slot>, Slot> slots() {
    return {{}, Slot::kAny};
  }
  // The call to judge or record: a core op where one is known.
  virtual Call describe(const Operands& inputs) = 0;
  // Prints the EXEC line first.
  virtual Invoked invoke(const Operands& inputs, const Print& print) = 0;
};

// Their arguments outlive them.
std::unique_ptr<Callee> make_builtin_callee(const ModuleRun& run,
                                            Verifier& verifier);
std::unique_ptr<Callee> make_iree_callee(const ModuleRun& run);
std::unique_ptr<Callee> make_kernel_callee(const ModuleRun& run);

}  // namespace optape
