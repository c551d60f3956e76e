#include "engines/cuda/serve.h"

#include <nlohmann/json.hpp>

#include "core/file.h"
#include "engines/cuda/blas.h"
#include "engines/worker/serving.h"

namespace optape {
namespace {

class CudaServer : public Server {
 public:
  Json greet(const Json& hello) override {
    device_.emplace(hello.at("device"));
    return {{"name", device_->name()},
            {"architecture", device_->architecture()}};
  }

  Message run(const Json& request, const Call& call,
              const SecondValues& /*seconds*/) override {
    const DType result =
        find_dtype(request.at("result").get<std::string>()).value();
    const std::string code = request.at("code");
    if (call.op == "matmul" && !blas_) blas_.emplace(*device_, code);
    if (call.op != "matmul" && module_ == nullptr)
      module_ = device_->load_module(read_file(code));
    const DeviceWork work =
        call.op == "matmul" ? blas_->prepare(call, result)
                            : prepare_kernel(*device_, module_, call, result);
    work.enqueue();
    device_->synchronize();
    const Samples samples = device_->time(
        {request.at("repeats"), request.at("cold")}, work.enqueue);
    Outcome outcome;
    for (const auto& [on_host, on_device] : work.outputs) {
      device_->download(on_host.data(), on_device, on_host.byte_count());
      // Integers wrap as they are narrowed, which a float would not.
      const Tensor whole =
          is_integral(result) ? on_host.to(DType::kI64) : on_host;
      outcome.results.push_back({TensorValue::of(
          outcome.results.empty() ? whole.to(result) : on_host)});
    }
    return answer_with(outcome, {{"samples_ns", samples},
                                 {"numerics", work.numerics.names()}});
  }

 private:
  std::optional<KernelDevice> device_;
  std::optional<Blas> blas_;
  void* module_ = nullptr;
};

}  // namespace

void serve_cuda() {
  CudaServer server;
  serve(server);
}

}  // namespace optape
