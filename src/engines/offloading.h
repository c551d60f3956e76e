#pragma once

#include <memory>
#include <vector>

#include "engines/engine.h"
#include "engines/jit/module.h"

namespace optape {

struct KernelOutput {
  Tensor result;
  Words faults;
  Samples samples;
  Tensor log_sum_exp = {};
  Numerics numerics = {};  // The reduced-precision arithmetic that it used.
};

// Kernels for some of the core ops. Thread-safe.
class KernelSet {
 public:
  virtual ~KernelSet() = default;

  // For messages: "the module my_gemm".
  virtual std::string name() const = 0;
  virtual const std::vector<Kernel>& kernels() const = 0;
  // Whether its kernels take each op as ops/offload.h has it, whatever they
  // declare, and give attention's log-sum-exp.
  virtual bool takes_every_form() const { return false; }
  // `call` is of the kernel's op, in a form that it takes. Its outcome is one
  // tensor without elements, which says what to return.
  virtual KernelOutput run(const Kernel& kernel, const Call& call,
                           const Repeats& repeats) = 0;
};

// An engine that lowers each call to core ops, and runs those that it can on
// these kernels. They are the parts of the execution.
std::unique_ptr<Engine> make_offloading_engine(
    std::unique_ptr<KernelSet> kernels, const EngineContext& context);

}  // namespace optape
