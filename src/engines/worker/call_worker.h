#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "core/call_json.h"
#include "core/text.h"
#include "engines/worker/worker.h"
#include "kernels/timing.h"

namespace optape {

// A worker that runs calls. It starts at the first one, and again after a
// crash. Each of its answers is JSON, whose `status` is ok if absent.
// Thread-safe.
class CallWorker {
 public:
  // `hello` is the first message of each process.
  CallWorker(WorkerStart start, std::string hello, double timeout_seconds);
  CallWorker(Words command, std::string hello, double timeout_seconds)
      : CallWorker(start_of(std::move(command)), std::move(hello),
                   timeout_seconds) {}

  // The answer to `hello`. Throws Unavailable if the worker does not start.
  std::string greeting();

  // Sends `request` with the call, the repeats and any thread count added to
  // it. Throws Unavailable and Unsupported as the worker says, InvalidCall
  // where the callee raised, and WorkerFailure.
  Message run(Call call, Json request, const Repeats& repeats);

 private:
  void start();

  WorkerStart start_;
  std::string hello_;
  double timeout_seconds_;
  std::mutex mutex_;
  std::unique_ptr<Worker> worker_;
  std::string greeting_;
  std::string unavailable_;
};

// The results and writes of an answer, whose buffers are row-major.
Outcome outcome_of(const Message& reply);
Samples samples_of(const Message& reply);

}  // namespace optape
