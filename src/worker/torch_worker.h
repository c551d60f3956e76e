#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "core/call.h"

namespace optape {

class Worker;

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
  Outcome run(const Call& call, const TorchRequest& request);

 private:
  void start();

  TorchWorkerOptions options_;
  std::mutex mutex_;
  std::unique_ptr<Worker> worker_;
  std::string unavailable_;
};

}  // namespace optape
