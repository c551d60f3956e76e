#include "worker/kernel/serve.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/call_json.h"
#include "worker/kernel/fenced_buffer.h"
#include "worker/kernel/launch.h"
#include "worker/worker.h"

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

void report_crash(int signal_number, siginfo_t* details, void* /*context*/) {
  static std::array<char, 256> place{};
  static std::array<char, 512> text{};
  FencedBuffer::describe_address(details->si_addr, place.data(), place.size());
  if (place[0] == '\0') {
    std::signal(signal_number, SIG_DFL);
    std::raise(signal_number);
    return;
  }
  const size_t size =
      fmt::format_to_n(
          text.data(), text.size(),
          R"({{"status": "fault", "message": "the kernel crashed on an access out of bounds, {}"}})",
          place.data())
          .size;
  std::array<size_t, 2> sizes = {1, size};
  transfer(sizes.data(), sizeof sizes, true);
  transfer(text.data(), size, true);
  _exit(1);
}

// The runtime sets handlers of its own as it loads, so this comes after.
void watch_for_crashes() {
  struct sigaction action {};
  action.sa_sigaction = report_crash;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  sigaction(SIGBUS, &action, nullptr);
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

class Server {
 public:
  explicit Server(const Json& hello)
      : runtime_(hello.at("runtime")),
        module_(runtime_.call("ffi.ModuleLoadFromFile",
                              {FfiValue::text(hello.at("library"))})) {}

  Message describe(const Words& functions) const {
    Json metadata = Json::object();
    for (const std::string& function : functions) {
      metadata[function] =
          look_up("ffi.ModuleGetFunctionMetadata", function).as_text();
    }
    return {dump({{"metadata", metadata}}), {}};
  }

  Message run(const Message& request) {
    const Json json = Json::parse(request.text);
    Call call = parse_call(dump(json.at("call")));
    auto buffer = request.buffers.begin();
    for (TensorValue* tensor : buffered_tensors(call.arguments))
      tensor->data.repoint((buffer++)->data());
    const std::string device = json.at("device");
    const FfiValue kernel = look_up("ffi.ModuleGetFunction", call.op);
    if (kernel.any.tag == abi::kNone)
      throw InvalidCall("the module has no function '{}'", call.op);
    Launched launched = launch_kernel(
        runtime_, devices_.try_emplace(device, device).first->second, kernel,
        call, {json.at("repeats"), json.at("cold")});
    Json answer = to_json(launched.outcome);
    answer["samples_ns"] = launched.samples;
    answer["faults"] = launched.faults;
    answer["duration_ns"] = launched.duration_ns;
    Message reply{dump(answer), {}};
    for (const TensorValue* tensor : buffered_tensors(launched.outcome))
      reply.buffers.push_back(tensor->data);
    return reply;
  }

 private:
  FfiValue look_up(const std::string& how, const std::string& function) const {
    return runtime_.call(how, {module_, FfiValue::text(function),
                               FfiValue::integer(1, abi::kBool)});
  }

  FfiRuntime runtime_;
  FfiValue module_;
  std::map<std::string, KernelDevice> devices_;
};

Message failure(const std::exception& error) {
  const char* status =
      dynamic_cast<const Unavailable*>(&error) != nullptr   ? "unavailable"
      : dynamic_cast<const DeviceFault*>(&error) != nullptr ? "fault"
                                                            : "error";
  return {dump({{"status", status}, {"message", trim(error.what())}}), {}};
}

}  // namespace

void serve_kernels() {
  end_with_parent();
  std::optional<Server> server;
  for (;;) {
    const Message request = read_message(transfer);
    try {
      if (server) {
        send(server->run(request));
        continue;
      }
      const Json hello = Json::parse(request.text);
      server.emplace(hello);
      watch_for_crashes();
      send(server->describe(hello.at("functions")));
    } catch (const std::exception& error) {
      send(failure(error));
    }
  }
}

}  // namespace optape
