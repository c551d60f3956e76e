#pragma once

#include <memory>
#include <string>

#include "engines/jit/module.h"
#include "kernels/timing.h"

namespace optape {

class CallWorker;

struct KernelRun {
  Outcome outcome;
  Words faults;
  int64_t duration_ns = 0;
  Samples samples;
};

// A kernel module, built if need be, in a worker process of its own.
class LoadedModule {
 public:
  // A timeout of 0 is none.
  LoadedModule(Module module, double timeout_seconds);
  ~LoadedModule();

  const Module& module() const { return module_; }
  const Words& functions() const { return functions_; }

  // What the manifest says of a function, which may be unnamed if there is no
  // choice. Throws Error.
  Kernel declared(const std::string& function) const;
  std::string device_of(const Kernel& kernel) const;
  // Fills in the op, if a name suggests it.
  void guess_op(Kernel& kernel) const;
  // Fills in the arguments of a kernel whose op is known.
  void deduce(Kernel& kernel);

  // `arguments` are in the kernel's order. A tensor without elements is an
  // output; `written` also names those that are written in place. Thread-safe.
  KernelRun run(const Kernel& kernel, const Arguments& arguments,
                const Words& written, const Repeats& repeats = {});

 private:
  Module module_;
  Words functions_;
  std::unique_ptr<CallWorker> worker_;
};

// The functions that a library exports in the TVM-FFI ABI.
Words kernel_functions(const Path& library);

// For an entry of a kernel's `arguments` such as 1.5, true, none, f16 or
// 'text'.
std::optional<Value> constant_in(const std::string& entry);

// The value for an entry of a kernel's `arguments` that is not an output: an
// argument of `call`, its default, or a constant.
Value argument_value(const Kernel& kernel, const std::string& entry,
                     const Call& call);

}  // namespace optape
