#include "engines/kernel/serve.h"

#include <array>
#include <csignal>
#include <map>
#include <nlohmann/json.hpp>

#include "engines/kernel/fenced_buffer.h"
#include "engines/kernel/launch.h"
#include "engines/worker/serving.h"

namespace optape {
namespace {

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
  send_text_and_exit({text.data(), size});
}

// The runtime sets handlers of its own as it loads, so this comes after.
void watch_for_crashes() {
  struct sigaction action {};
  action.sa_sigaction = report_crash;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  sigaction(SIGBUS, &action, nullptr);
}

class KernelServer : public Server {
 public:
  Json greet(const Json& hello) override {
    runtime_.emplace(hello.at("runtime"));
    module_ = runtime_->call("ffi.ModuleLoadFromFile",
                             {FfiValue::text(hello.at("library"))});
    watch_for_crashes();
    Json metadata = Json::object();
    for (const std::string& function : hello.at("functions").get<Words>())
      metadata[function] =
          look_up("ffi.ModuleGetFunctionMetadata", function).as_text();
    return {{"metadata", metadata}};
  }

  Message run(const Json& request, const Call& call,
              const SecondValues& seconds) override {
    const std::string name = request.at("device");
    const FfiValue kernel = look_up("ffi.ModuleGetFunction", call.op);
    if (kernel.any.tag == abi::kNone)
      throw InvalidCall("the module has no function '{}'", call.op);
    const KernelDevice& device = devices_.try_emplace(name, name).first->second;
    if (!device.is_host())
      runtime_->set_stream(device.identity(), device.stream());
    const Launched launched =
        launch_kernel(*runtime_, device, kernel, call, seconds,
                      {request.at("repeats"), request.at("cold")});
    return answer_with(launched.outcome,
                       {{"samples_ns", launched.samples},
                        {"faults", launched.faults},
                        {"duration_ns", launched.duration_ns}});
  }

 private:
  FfiValue look_up(const std::string& how, const std::string& function) const {
    return runtime_->call(how, {module_, FfiValue::text(function),
                                FfiValue::integer(1, abi::kBool)});
  }

  std::optional<FfiRuntime> runtime_;
  FfiValue module_;
  std::map<std::string, KernelDevice> devices_;
};

}  // namespace

void serve_kernels() {
  KernelServer server;
  serve(server);
}

}  // namespace optape
