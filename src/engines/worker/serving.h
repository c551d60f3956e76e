#pragma once

#include "core/call_json.h"
#include "engines/worker/renewal.h"
#include "engines/worker/worker.h"

namespace optape {

// The other side of a CallWorker, in a process of our own.
class Server {
 public:
  virtual ~Server() = default;
  virtual Json greet(const Json& hello) = 0;
  virtual Message run(const Json& request, const Call& call,
                      const SecondValues& seconds) = 0;
};

[[noreturn]] void serve(Server& server);

// The outcome's tensors are contiguous.
Message answer_with(Outcome outcome, const Json& more);

// Safe in a signal handler.
void send_text_and_exit(std::string_view text);

}  // namespace optape
