#pragma once

#include <memory>
#include <string>

#include "core/call.h"
#include "kernels/schedule.h"
#include "kernels/timing.h"

namespace optape {

class Bindings;
class TorchWorker;
struct KernelLaunch;

// A generated test as a module of MLIR, whose function takes 8-bit floats as
// f32.
struct TestCode {
  enum class Target : uint8_t { kCpu, kGpu };

  std::function<std::string(Target)> mlir;  // Throws Unsupported.
};

struct Execution {
  Outcome outcome;
  std::string device;
  Numerics numerics;  // The reduced-precision arithmetic that was used.
  // Where the engine ran only some core ops of the call: those, with their
  // outcomes. They are judged in place of the whole.
  std::vector<Call> parts = {};
  // What a kernel did that none may, such as writing out of bounds.
  std::vector<std::string> faults = {};
  std::string hint = {};  // May explain a failure.
  Samples samples = {};
  std::string note = {};  // To be said even of a pass.
  // Its results are those of a binding: in one list, and None where
  // unspecified.
  bool is_binding = false;
  bool lacks_history = false;  // Its object has not made the calls that it had.
  // Loads and program instances, where Triton's interpreter ran the kernel.
  int64_t interpreted_steps = 0;
};

// Runs calls. Thread-safe.
class Engine {
 public:
  virtual ~Engine() = default;

  // The call is loaded and narrowed to its regions. Throws Unsupported for a
  // call that this engine does not implement, Unavailable where the engine
  // cannot work on this machine, and any other Error where the call failed.
  // After any repeats, the outcome is the last one's.
  virtual Execution run(const Call& call, const Repeats& repeats) = 0;
};

// What engines are built from. It outlives them.
struct EngineContext {
  const Bindings& bindings;
  TorchWorker& torch_worker;
  double timeout_seconds;  // For one call in a worker; 0 is none.
  Schedule schedule;       // For the cpu engine.
  // Told of each call of a user's kernel, before it starts.
  std::function<void(const KernelLaunch&)> on_launch = nullptr;
};

// `name` is what --engine takes. Throws UsageError.
std::unique_ptr<Engine> make_engine(const std::string& name,
                                    const EngineContext& context);

}  // namespace optape
