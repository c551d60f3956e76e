#include "worker/torch_worker.h"

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "tape/layout.h"
#include "worker/installation.h"
#include "worker/worker.h"

namespace optape {
namespace {

void require_success(const std::string& reply) {
  const Json json = Json::parse(reply, nullptr, false);
  if (!json.is_object()) throw WorkerFailure("the worker's answer is garbled");
  const std::string status = json.value("status", "ok");
  const std::string message = json.value("message", "");
  if (status == "unavailable") throw Unavailable("{}", message);
  if (status == "unsupported") throw Unsupported("{}", message);
  if (status != "ok") throw InvalidCall("{}", message);
}

Message request_message(Call call, const TorchRequest& request) {
  Message message;
  call.outcome = {};
  for (TensorValue* tensor : buffered_tensors(call.arguments)) {
    const StoredLayout layout(*tensor);
    message.buffers.push_back(layout.gather(tensor->data));
    tensor->data = layout.view(message.buffers.back());
  }
  message.text =
      dump({{"call", to_json(call)},
            {"device", request.device},
            {"function", request.function},
            {"attributes", to_json(request.attributes)},
            {"default_dtype", info(request.default_dtype).long_name}});
  return message;
}

Outcome outcome_of(const Message& reply) {
  Outcome outcome = parse_outcome(reply.text);
  const std::vector<TensorValue*> tensors = buffered_tensors(outcome);
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor elements = Tensor::empty(tensors[i]->dtype, tensors[i]->shape);
    if (i >= reply.buffers.size() ||
        reply.buffers[i].numel() != elements.byte_count()) {
      throw WorkerFailure("the worker's answer lacks a tensor");
    }
    std::copy_n(reply.buffers[i].data(), elements.byte_count(),
                elements.data());
    tensors[i]->data = elements;
  }
  return outcome;
}

}  // namespace

TorchWorker::TorchWorker(TorchWorkerOptions options)
    : options_(std::move(options)) {}

TorchWorker::~TorchWorker() = default;

void TorchWorker::start() {
  // Importing PyTorch from a cold network disk is slow, and is no hang.
  constexpr double kStartSeconds = 600;
  try {
    worker_ = std::make_unique<Worker>(std::vector<std::string>{
        options_.python.empty() ? default_python() : options_.python,
        package_folder() / "_boot" / "torch_worker.py"});
    const Message hello{dump({{"imports", options_.allowed_imports}}), {}};
    require_success(worker_->exchange(hello, kStartSeconds).text);
  } catch (const Error& error) {
    worker_.reset();
    unavailable_ = error.what();
  }
}

Outcome TorchWorker::run(const Call& call, const TorchRequest& request) {
  const Message message = request_message(call, request);
  const std::lock_guard lock(mutex_);
  if (!worker_ && unavailable_.empty()) start();
  if (!worker_) throw Unavailable("{}", unavailable_);
  try {
    const Message reply = worker_->exchange(message, options_.timeout_seconds);
    // A device fault spoils the process for all later calls.
    if (reply.text.starts_with(R"({"status": "fault")")) worker_.reset();
    require_success(reply.text);
    return outcome_of(reply);
  } catch (const WorkerFailure&) {
    worker_.reset();
    throw;
  }
}

}  // namespace optape
