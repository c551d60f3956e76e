#include "engines/iree/iree_engine.h"

#include "core/error.h"
#include "core/process.h"
#include "engines/iree/mlir.h"
#include "engines/iree/runner.h"
#include "engines/jit/mlir.h"
#include "engines/offloading.h"
#include "kernels/parallel.h"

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

// Its worker threads set the CPU's flags for that.
const Numerics kIreeNumerics = Numerics().with(Setting::kFlushSubnormals);

class IreeDevice {
 public:
  IreeDevice(std::string name, double timeout_seconds)
      : name_(name.empty() ? "local-task" : std::move(name)),
        timeout_seconds_(timeout_seconds) {
    const Finished listed =
        run_and_capture({{iree_program("iree-run-module"),
                          "--list_devices=" + split_once(name_, ':').first}});
    if (listed.succeeded() && !trim(listed.output).empty()) return;
    throw Unavailable(
        "IREE has no device '{}' here; `optape run-module --list_devices` "
        "shows those that it has",
        name_);
  }

  const std::string& name() const { return name_; }
  bool is_gpu() const { return !name_.starts_with("local"); }

  // Passes the call's tensors. Its outcome says what comes back.
  KernelOutput run(const std::string& mlir, const std::string& function,
                   const Call& call, const Repeats& repeats) const {
    if (repeats.is_cold)
      throw Unsupported("IREE's timer cannot clear the caches between runs");
    const TensorValue& result =
        *call.outcome.results.at(0).get_if<TensorValue>();
    IreeCall request{{compile_mlir(mlir, {}, name_, {})},
                     {"--device=" + name_},
                     function,
                     {},
                     timeout_seconds_};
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
  std::string name_;
  double timeout_seconds_;
};

class IreeKernels : public KernelSet {
 public:
  explicit IreeKernels(const IreeDevice& device) : device_(device) {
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
      kernel.numerics = kIreeNumerics;
    }
  }

  std::string name() const override { return "the iree engine"; }
  const std::vector<Kernel>& kernels() const override { return kernels_; }

  KernelOutput run(const Kernel& /*kernel*/, const Call& call,
                   const Repeats& repeats) override {
    return device_.run(
        mlir_for(call, *call.outcome.results.at(0).get_if<TensorValue>()),
        "main", call, repeats);
  }

 private:
  const IreeDevice& device_;
  std::vector<Kernel> kernels_;
};

// A generated test brings its own MLIR. Other calls are lowered to core ops.
class IreeEngine : public Engine {
 public:
  IreeEngine(const std::string& device, const EngineContext& context)
      : device_(device, context.timeout_seconds),
        by_core_ops_(make_offloading_engine(
            std::make_unique<IreeKernels>(device_), context)) {}

  Execution run(const Call& call, const Repeats& repeats) override {
    if (!call.plan) return by_core_ops_->run(call, repeats);
    Call widened = call;
    for_each_tensor(widened.arguments, [](TensorValue& tensor) {
      if (is_float(tensor.dtype) && size_of(tensor.dtype) == 1)
        tensor = TensorValue::of(tensor.data.to(DType::kF32));
    });
    KernelOutput output = device_.run(
        call.plan->code->mlir(device_.is_gpu() ? TestCode::Target::kGpu
                                               : TestCode::Target::kCpu),
        call.plan->function, widened, repeats);
    return {.outcome = {{{TensorValue::of(output.result)}}, {}},
            .device = device_.name(),
            .numerics = kIreeNumerics.with(call.numerics),
            .samples = std::move(output.samples)};
  }

 private:
  IreeDevice device_;
  std::unique_ptr<Engine> by_core_ops_;
};

}  // namespace

std::unique_ptr<Engine> make_iree_engine(const std::string& device,
                                         const EngineContext& context) {
  return std::make_unique<IreeEngine>(device, context);
}

}  // namespace optape
