#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engines/engine.h"

namespace optape {

class CallWorker;
struct Message;

struct TorchWorkerOptions {
  std::string python;  // Empty for the default.
  // Modules or .py files. They are imported at the start, so that their
  // operators are registered.
  std::vector<std::string> allowed_imports;
  double timeout_seconds = 300;
  // If set, it starts the worker in place of `python`, as a WorkerStart does.
  std::function<int(int, int)> start = nullptr;
};

struct TorchRequest {
  const char* task = "run";  // Of TorchWorker::run.
  std::string device = "cpu";
  // Called in place of the operator, with `attributes` as more keywords.
  std::string function = {};
  Arguments attributes = {};
  DType default_dtype = DType::kF32;
  // Set if the call is of a core op: the type of its result.
  std::optional<DType> core_result = std::nullopt;
  Repeats repeats = {};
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
  Execution run(const Call& call, const TorchRequest& request);

  // The answer to any task. Throws the same.
  Message ask(const char* task, Call call, const TorchRequest& request);
  // Waits until the worker has started. Throws Unavailable.
  void start();

  // The call with a traced reference: `request.function` on its arguments, or
  // else its own graph of version 1. Throws what `run` throws.
  Call trace(Call call, const TorchRequest& request);

  // PyTorch's decomposition of a call, or null. It lives as long as the worker.
  const Graph* decompose(Call call);

  // Whether --allow-import names the module, or a package around it.
  bool allows(const std::string& module) const;

 private:
  CallWorker& worker();

  TorchWorkerOptions options_;
  std::once_flag made_;
  std::unique_ptr<CallWorker> worker_;
  std::mutex mutex_;
  std::map<std::string, std::optional<Graph>> decompositions_;
};

}  // namespace optape
