#include "engines/worker/serving.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/text.h"
#include "engines/kernel/device.h"

namespace optape {
namespace {

constexpr int kSocket = 3;

// The other side ends this process, or has itself ended.
void transfer(void* data, size_t size, bool sends) {
  for (auto* next = static_cast<char*>(data); size > 0;) {
    const ssize_t count =
        sends ? write(kSocket, next, size) : read(kSocket, next, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) _exit(0);
    next += count;
    size -= count;
  }
}

void send(const Message& message) {
  // This process is killed, so what a kernel printed has to leave now.
  std::fflush(nullptr);
  write_message(message, transfer);
}

// A kernel that hangs must not outlive a parent that was killed.
void end_with_parent() {
  std::thread([] {
    pollfd socket{kSocket, POLLRDHUP, 0};
    while (poll(&socket, 1, -1) <= 0) {
    }
    _exit(0);
  }).detach();
}

Message failure(const std::exception& error) {
  const char* status =
      dynamic_cast<const Unavailable*>(&error) != nullptr   ? "unavailable"
      : dynamic_cast<const Unsupported*>(&error) != nullptr ? "unsupported"
      : dynamic_cast<const DeviceFault*>(&error) != nullptr ? "fault"
                                                            : "error";
  return {dump({{"status", status}, {"message", trim(error.what())}}), {}};
}

}  // namespace

Message answer_with(Outcome outcome, const Json& more) {
  Json answer = to_json(outcome);
  answer.update(more);
  Message reply{dump(answer), {}};
  for (const TensorValue* tensor : buffered_tensors(outcome))
    reply.buffers.push_back(tensor->data);
  return reply;
}

void send_text_and_exit(std::string_view text) {
  std::array<size_t, 2> sizes = {1, text.size()};
  transfer(sizes.data(), sizeof sizes, true);
  transfer(const_cast<char*>(text.data()), text.size(), true);
  _exit(1);
}

void serve(Server& server) {
  end_with_parent();
  for (bool has_greeted = false;; has_greeted = true) {
    const Message request = read_message(transfer);
    try {
      const Json json = Json::parse(request.text);
      if (!has_greeted) {
        send({dump(server.greet(json)), {}});
        continue;
      }
      Call call = parse_call(dump(json.at("call")));
      auto buffer = request.buffers.begin();
      for (TensorValue* tensor : buffered_tensors(call.arguments))
        tensor->data.repoint((buffer++)->data());
      SecondValues seconds;
      for (const size_t index : json.at("renewed"))
        seconds[request.buffers.at(index).data()] = (buffer++)->data();
      send(server.run(json, call, seconds));
    } catch (const std::exception& error) {
      send(failure(error));
    }
  }
}

}  // namespace optape
