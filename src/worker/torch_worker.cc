#include "worker/torch_worker.h"

#include <nlohmann/json.hpp>

#include "core/installation.h"
#include "worker/call_worker.h"

namespace optape {

TorchWorker::TorchWorker(TorchWorkerOptions options)
    : options_(std::move(options)) {}

TorchWorker::~TorchWorker() = default;

Outcome TorchWorker::run(const Call& call, const TorchRequest& request,
                         Samples* samples) {
  std::call_once(made_, [&] {
    worker_ = std::make_unique<CallWorker>(
        Words{options_.python.empty() ? default_python() : options_.python,
              package_folder() / "_boot" / "torch_worker.py"},
        dump({{"imports", options_.allowed_imports}}),
        options_.timeout_seconds);
  });
  const Message reply = worker_->run(
      call,
      {{"device", request.device},
       {"function", request.function},
       {"attributes", to_json(request.attributes)},
       {"core_result",
        request.core_result ? info(*request.core_result).long_name : ""},
       {"default_dtype", info(request.default_dtype).long_name}},
      request.repeats);
  if (samples != nullptr) *samples = samples_of(reply);
  return outcome_of(reply);
}

}  // namespace optape
