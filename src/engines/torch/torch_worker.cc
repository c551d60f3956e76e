#include "engines/torch/torch_worker.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/installation.h"
#include "engines/worker/call_worker.h"

namespace optape {

TorchWorker::TorchWorker(TorchWorkerOptions options)
    : options_(std::move(options)) {}

TorchWorker::~TorchWorker() = default;

bool TorchWorker::allows(const std::string& module) const {
  return std::ranges::any_of(
      options_.allowed_imports, [&](const std::string& allowed) {
        return module == allowed || module.starts_with(allowed + ".");
      });
}

Outcome TorchWorker::run(const Call& call, const TorchRequest& request,
                         TorchRun* details) {
  std::call_once(made_, [&] {
    worker_ = std::make_unique<CallWorker>(
        Words{options_.python.empty() ? default_python() : options_.python,
              package_folder() / "_boot" / "torch_worker.py"},
        dump({{"imports", options_.allowed_imports}}),
        options_.timeout_seconds);
  });
  Call sent = call;
  if (!request.function.empty()) std::erase_if(sent.arguments, is_context);
  Json graph;
  if (call.compiled && request.function.empty()) {
    const std::optional<Graph> stored = call.compiled->graph();
    if (!stored) throw Unsupported("its graph is not on the tape");
    graph = to_json(*stored);
    graph["in_float64"] = request.widens_graph;
    if (request.probe)
      graph["probe"] = {request.probe->seed, request.probe->coarseness};
  }
  const Message reply = worker_->run(
      std::move(sent),
      {{"device", request.device},
       {"function", request.function},
       {"graph", graph},
       {"attributes", to_json(request.attributes)},
       {"core_result",
        request.core_result ? info(*request.core_result).long_name : ""},
       {"default_dtype", info(request.default_dtype).long_name}},
      request.repeats);
  if (details != nullptr)
    *details = {samples_of(reply),
                Json::parse(reply.text).value("lacks_history", false)};
  return outcome_of(reply);
}

}  // namespace optape
