#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/call.h"
#include "kernels/timing.h"

namespace optape {

class CallWorker;

struct TorchWorkerOptions {
  std::string python;  // Empty for the default.
  // Imported at the start, so that their operators are registered.
  std::vector<std::string> allowed_imports;
  double timeout_seconds = 300;
};

struct TorchRequest {
  std::string device = "cpu";
  // Called in place of the operator, with `attributes` as more keywords.
  std::string function = {};
  Arguments attributes = {};
  DType default_dtype = DType::kF32;
  // Set if the call is of a core op: the type of its result.
  std::optional<DType> core_result = std::nullopt;
  Repeats repeats = {};

  // Has a compiled region's graph round each float64 result as its recorded
  // type could have, or `coarseness` times as much.
  struct Probe {
    int64_t seed;
    double coarseness;
  };
  std::optional<Probe> probe = std::nullopt;
  bool widens_graph = false;  // Every float type that the graph names is f64.
};

struct TorchRun {
  Samples samples;
  bool lacks_history = false;
};

// Runs calls in a PyTorch process, which starts at the first call and again
// after a crash. Thread-safe.
class TorchWorker {
 public:
  explicit TorchWorker(TorchWorkerOptions options);
  ~TorchWorker();

  // Throws Unavailable without PyTorch or the device, Unsupported for an
  // operator that is not there or not allowed, InvalidCall where the operator
  // raised, and WorkerFailure.
  Outcome run(const Call& call, const TorchRequest& request,
              TorchRun* details = nullptr);

  // Whether --allow-import names the module, or a package around it.
  bool allows(const std::string& module) const;

 private:
  TorchWorkerOptions options_;
  std::once_flag made_;
  std::unique_ptr<CallWorker> worker_;
};

}  // namespace optape
