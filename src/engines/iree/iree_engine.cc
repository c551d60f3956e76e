#include "engines/iree/iree_engine.h"

#include "core/error.h"
#include "core/process.h"
#include "engines/iree/mlir.h"
#include "engines/offloading.h"
#include "jit/mlir.h"
#include "kernels/parallel.h"
#include "worker/iree/runner.h"

namespace optape {
namespace {

Words iree_thread_flags() {
  const ThreadPlan& plan = thread_plan();
  Words ids;
  for (const int cpu : plan.cpus) ids.push_back(std::to_string(cpu));
  if (!ids.empty()) return {"--task_topology_cpu_ids=" + join(ids, ",")};
  return {fmt::format("--task_topology_group_count={}",
                      std::min(thread_count(), 64))};
}

class IreeKernels : public KernelSet {
 public:
  IreeKernels(std::string device, double timeout_seconds)
      : device_(device.empty() ? "local-task" : std::move(device)),
        timeout_seconds_(timeout_seconds) {
    require_device();
    for (const Words& arguments :
         {Words{"matmul", "a", "b"},
          {"softmax", "x"},
          {"rms_norm", "x", "weight", "eps"},
          {"layer_norm", "x", "weight", "bias", "eps"},
          {"attention", "q", "k", "v", "mask", "scale"}}) {
      Kernel& kernel = kernels_.emplace_back();
      kernel.op = arguments[0];
      kernel.arguments = {arguments.begin() + 1, arguments.end()};
      kernel.batched = true;
      kernel.takes_any_dtype = true;
      // Its worker threads set the CPU's flags for that.
      kernel.numerics = Numerics().with(Setting::kFlushSubnormals);
    }
  }

  std::string name() const override { return "the iree engine"; }
  const std::vector<Kernel>& kernels() const override { return kernels_; }

  KernelOutput run(const Kernel& /*kernel*/, const Call& call,
                   const Repeats& repeats) override {
    if (repeats.is_cold)
      throw Unsupported("IREE's timer cannot clear the caches between runs");
    const TensorValue& result =
        *call.outcome.results.at(0).get_if<TensorValue>();
    const Path module = compile_mlir(mlir_for(call, result), {}, device_, {});
    IreeCall request{
        {module}, {"--device=" + device_}, "main", {}, timeout_seconds_};
    for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
      request.inputs.push_back(Operand::of({tensor}));
    });
    append(request.flags, iree_thread_flags());
    return {
        call_iree(request, ArrayType::of(result.dtype, result.shape)).tensor(),
        {},
        time_iree(request, repeats.count)};
  }

 private:
  void require_device() const {
    const std::string driver = split_once(device_, ':').first;
    const Finished listed = run_and_capture(
        {{iree_program("iree-run-module"), "--list_devices=" + driver}});
    if (listed.succeeded() && !trim(listed.output).empty()) return;
    throw Unavailable(
        "IREE has no device '{}' here; `optape run-module --list_devices` "
        "shows those that it has",
        device_);
  }

  std::string device_;
  double timeout_seconds_;
  std::vector<Kernel> kernels_;
};

}  // namespace

std::unique_ptr<Engine> make_iree_engine(const std::string& device,
                                         const EngineContext& context) {
  return make_offloading_engine(
      std::make_unique<IreeKernels>(device, context.timeout_seconds), context);
}

}  // namespace optape
