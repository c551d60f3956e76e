#include "engines/worker/call_worker.h"

#include <nlohmann/json.hpp>

#include "engines/worker/renewal.h"
#include "kernels/parallel.h"
#include "tape/layout.h"

namespace optape {
namespace {

Json parse_reply(const std::string& reply) {
  Json json = Json::parse(reply, nullptr, false);
  if (!json.is_object()) throw WorkerFailure("the worker's answer is garbled");
  return json;
}

void require_success(const Json& reply) {
  const std::string status = reply.value("status", "ok");
  const std::string message = reply.value("message", "");
  if (status == "unavailable") throw Unavailable("{}", message);
  if (status == "unsupported") throw Unsupported("{}", message);
  if (status != "ok") throw InvalidCall("{}", message);
}

}  // namespace

CallWorker::CallWorker(WorkerStart start, std::string hello,
                       double timeout_seconds)
    : start_(std::move(start)),
      hello_(std::move(hello)),
      timeout_seconds_(timeout_seconds) {}

void CallWorker::start() {
  // Importing PyTorch from a cold network disk is slow, and is no hang.
  constexpr double kStartSeconds = 600;
  if (!worker_ && unavailable_.empty()) {
    try {
      worker_ = std::make_unique<Worker>(start_);
      greeting_ = worker_->exchange({hello_, {}}, kStartSeconds).text;
      require_success(parse_reply(greeting_));
    } catch (const Error& error) {
      worker_.reset();
      unavailable_ = error.what();
    }
  }
  if (!worker_) throw Unavailable("{}", unavailable_);
}

std::string CallWorker::greeting() {
  const std::lock_guard lock(mutex_);
  if (greeting_.empty() || !unavailable_.empty()) start();
  return greeting_;
}

Message CallWorker::run(Call call, Json request, const Repeats& repeats) {
  Message message;
  call.outcome = {};
  for (TensorValue* tensor : buffered_tensors(call.arguments)) {
    const StoredLayout layout(*tensor);
    message.buffers.push_back(layout.gather(tensor->data));
    tensor->data = layout.view(message.buffers.back());
  }
  // The second values of the buffers that `renewed` lists follow the others.
  request["renewed"] = Json::array();
  if (repeats.count > 0 && repeats.renews_inputs) {
    const std::vector<Tensor> seconds = second_values(call);
    for (size_t i = 0; i < seconds.size(); ++i) {
      if (!seconds[i].defined()) continue;
      request["renewed"].push_back(i);
      message.buffers.push_back(seconds[i]);
    }
  }
  request["call"] = to_json(call);
  request.update({{"repeats", repeats.count},
                  {"cold", repeats.is_cold},
                  {"threads", thread_plan().count}});
  message.text = dump(request);

  const std::lock_guard lock(mutex_);
  start();
  try {
    Message reply = worker_->exchange(
        message,
        timeout_seconds_ *
            static_cast<double>(1 + std::min<int64_t>(repeats.count, 3)));
    const Json json = parse_reply(reply.text);
    // A device fault or a crash spoils the process for all later calls.
    if (json.value("status", "") == "fault") worker_.reset();
    require_success(json);
    return reply;
  } catch (const WorkerFailure&) {
    worker_.reset();
    throw;
  }
}

Samples samples_of(const Message& reply) {
  return parse_reply(reply.text).at("samples_ns");
}

Outcome outcome_of(const Message& reply) {
  Outcome outcome = parse_outcome(reply.text);
  const std::vector<TensorValue*> tensors = buffered_tensors(outcome);
  for (size_t i = 0; i < tensors.size(); ++i) {
    TensorValue& tensor = *tensors[i];
    if (i >= reply.buffers.size() ||
        reply.buffers[i].numel() !=
            element_count(tensor.shape) * size_of(tensor.dtype)) {
      throw WorkerFailure("the worker's answer lacks a tensor");
    }
    tensor.data = reply.buffers[i].reinterpret(tensor.dtype, tensor.shape);
  }
  return outcome;
}

}  // namespace optape
