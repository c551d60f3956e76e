#include "engines/cuda/cuda_engine.h"

#include <nlohmann/json.hpp>

#include "core/installation.h"
#include "engines/cuda/parameters.h"
#include "engines/cuda/serve.h"
#include "engines/jit/cuda.h"
#include "engines/offloading.h"
#include "engines/worker/call_worker.h"

namespace optape {
namespace {

class CudaKernels : public KernelSet {
 public:
  CudaKernels(const std::string& device, double timeout_seconds)
      : worker_({package_folder() / "optape", std::string(kCudaWorkerWord)},
                dump({{"device", device}}), timeout_seconds),
        about_(Json::parse(worker_.greeting())) {
#define OPTAPE_CUDA_NAME(name, formula) #name,
    for (const char* op :
         {"matmul", "attention", "softmax", "rms_norm", "layer_norm",
          OPTAPE_CUDA_FUNCTIONS(OPTAPE_CUDA_NAME)}) {
#undef OPTAPE_CUDA_NAME
      Kernel& kernel = kernels_.emplace_back();
      kernel.op = op;
      kernel.batched = kernel.strided = kernel.takes_any_dtype = true;
    }
  }

  std::string device_name() const { return about_["name"]; }

  std::string name() const override { return "the cuda engine"; }
  const std::vector<Kernel>& kernels() const override { return kernels_; }
  bool takes_every_form() const override { return true; }

  KernelOutput run(const Kernel& kernel, const Call& call,
                   const Repeats& repeats) override {
    const DType result =
        call.outcome.results.at(0).get_if<TensorValue>()->dtype;
    // No user's code runs here, and the device would fall idle if each run
    // waited for an upload. So inputs change only from round to round.
    const Message reply = worker_.run(
        call, {{"result", name_of(result)}, {"code", code_for(kernel.op)}},
        {repeats.count, repeats.is_cold, false});
    const List results = outcome_of(reply).results;
    return {elements_of(results.at(0)),
            {},
            samples_of(reply),
            results.size() > 1 ? elements_of(results[1]) : Tensor(),
            Numerics::parse(Json::parse(reply.text).at("numerics"))};
  }

 private:
  std::string code_for(const std::string& op) {
    const std::lock_guard lock(mutex_);
    std::string& code = op == "matmul" ? blas_ : own_;
    if (code.empty())
      code = op == "matmul"
                 ? find_cuda_library("cublasLt")
                 : compile_cuda_kernels(about_["architecture"]).string();
    return code;
  }

  CallWorker worker_;
  const Json about_;
  std::vector<Kernel> kernels_;
  std::mutex mutex_;
  std::string blas_;
  std::string own_;
};

}  // namespace

std::unique_ptr<Engine> make_cuda_engine(const std::string& device,
                                         const EngineContext& context) {
  return make_offloading_engine(
      std::make_unique<CudaKernels>(device, context.timeout_seconds), context);
}

std::string cuda_device_name(const std::string& device) {
  return CudaKernels(device, 0).device_name();
}

}  // namespace optape
