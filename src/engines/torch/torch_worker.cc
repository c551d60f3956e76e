#include "engines/torch/torch_worker.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/installation.h"
#include "core/stored_call.h"
#include "engines/worker/call_worker.h"

namespace optape {

TorchWorker::TorchWorker(TorchWorkerOptions options)
    : options_(std::move(options)) {}

TorchWorker::~TorchWorker() = default;

bool TorchWorker::allows(const std::string& module) const {
  return std::ranges::any_of(
      options_.allowed_imports, [&](const std::string& allowed) {
        if (allowed.ends_with(".py")) return module == Path(allowed).stem();
        return module == allowed || module.starts_with(allowed + ".");
      });
}

CallWorker& TorchWorker::worker() {
  std::call_once(made_, [&] {
    worker_ = std::make_unique<CallWorker>(
        options_.start
            ? options_.start
            : start_of(
                  {options_.python.empty() ? default_python() : options_.python,
                   package_folder() / "_boot" / "torch_worker.py"}),
        // A worker that is started so has its modules already.
        dump(
            {{"imports", options_.start ? Words() : options_.allowed_imports}}),
        options_.timeout_seconds);
  });
  return *worker_;
}

void TorchWorker::start() { worker().greeting(); }

Message TorchWorker::ask(const char* task, Call call,
                         const TorchRequest& request) {
  if (!request.function.empty()) std::erase_if(call.arguments, is_context);
  std::string graph;
  if (call.traced && !call.invocation && request.function.empty()) {
    graph = call.traced->graph_json();
    if (graph.empty()) throw Unsupported("its graph is not on the tape");
  }
  return worker().run(
      std::move(call),
      {{"task", task},
       {"device", request.device},
       {"function", request.function},
       {"graph", graph},
       {"attributes", to_json(request.attributes)},
       {"core_result",
        request.core_result ? info(*request.core_result).long_name : ""},
       {"default_dtype", info(request.default_dtype).long_name}},
      request.repeats);
}

Call TorchWorker::trace(Call call, const TorchRequest& request) {
  const Outcome reply = outcome_of(ask("trace", call, request));
  if (!request.function.empty()) {
    std::erase_if(call.arguments, is_context);
    call.reference.reset();
    call.traced.reset();
  }
  call.arguments.insert(call.arguments.end(), reply.writes.begin(),
                        reply.writes.end());
  read_stored_fields(call);
  return call;
}

const Graph* TorchWorker::decompose(Call call) {
  for_each_tensor(call.arguments, [](TensorValue& tensor) {
    tensor = TensorValue::without_elements(tensor.dtype, tensor.shape);
  });
  const std::string key = call.op + dump(to_json(call.arguments));
  const std::lock_guard lock(mutex_);
  auto found = decompositions_.find(key);
  if (found == decompositions_.end()) {
    const Json reply = Json::parse(ask("decompose", std::move(call), {}).text);
    const std::string text = reply.value("graph", "");
    found = decompositions_
                .emplace(key, text.empty() ? std::nullopt : parse_graph(text))
                .first;
  }
  const std::optional<Graph>& graph = found->second;
  return graph ? &*graph : nullptr;
}

Execution TorchWorker::run(const Call& call, const TorchRequest& request) {
  if (call.traced && !call.invocation &&
      call.traced->kind != TracedReference::Kind::kCompiled)
    throw Unsupported("{} cannot be run apart from its program", call.op);
  const Message reply = ask(request.task, call, request);
  const Json json = Json::parse(reply.text);
  return {.outcome = outcome_of(reply),
          .device = request.device,
          .numerics = call.numerics.with(
              Numerics::parse(json.value("numerics", Words()))),
          .faults = json.value("faults", Words()),
          .hint = json.value("hint", ""),
          .samples = samples_of(reply),
          .lacks_history = json.value("lacks_history", false),
          .interpreted_steps = json.value("interpreted_steps", int64_t{0})};
}

}  // namespace optape
