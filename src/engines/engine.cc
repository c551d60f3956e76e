#include "engines/engine.h"

#include "core/error.h"
#include "core/spelling.h"
#include "engines/cpu/cpu_engine.h"
#include "engines/cuda/cuda_engine.h"
#include "engines/iree/iree_engine.h"
#include "engines/module/module_engine.h"
#include "engines/torch/torch_engine.h"
#include "engines/torch/torch_worker.h"

namespace optape {
namespace {

// On the CPU: the cpu engine where it has the operator, and PyTorch for the
// rest. For a device, or a library that the user allowed, the other way round.
class AutoEngine : public Engine {
 public:
  AutoEngine(const std::string& device, const EngineContext& context)
      : is_on_cpu_(device == "cpu"),
        worker_(context.torch_worker),
        cpu_(make_cpu_engine(context)),
        torch_(make_torch_engine(device, context)) {}

  Execution run(const Call& call, const Repeats& repeats) override {
    if (!is_on_cpu_ ||
        (call.invocation && worker_.allows(call.invocation->module)))
      return run_for_real(call, repeats);
    try {
      return cpu_->run(call, repeats);
    } catch (const Unsupported& on_cpu) {
      try {
        return torch_->run(call, repeats);
      } catch (const Unavailable& on_torch) {
        throw Unsupported("{}, and {}", on_cpu.what(), on_torch.what());
      } catch (const Unsupported& on_torch) {
        if (!call.invocation) throw;
        throw Unsupported("{}, and {}", on_cpu.what(), on_torch.what());
      }
    }
  }

 private:
  Execution run_for_real(const Call& call, const Repeats& repeats) {
    std::string why_not;
    try {
      return torch_->run(call, repeats);
    } catch (const Unsupported& error) {
      why_not = error.what();
    } catch (const Unavailable& error) {
      if (!is_on_cpu_) throw;
      why_not = error.what();
    }
    try {
      Execution execution = cpu_->run(call, repeats);
      execution.note = "it was replayed on the cpu engine, since " + why_not;
      return execution;
    } catch (const Unsupported&) {
      throw Unsupported("{}", why_not);
    }
  }

  bool is_on_cpu_;
  TorchWorker& worker_;
  std::unique_ptr<Engine> cpu_;
  std::unique_ptr<Engine> torch_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const std::string& name,
                                    const EngineContext& context) {
  const auto [kind, detail] = split_once(name, ':');
  if (name == "cpu") return make_cpu_engine(context);
  if (!name.ends_with(':')) {
    if (kind == "auto")
      return std::make_unique<AutoEngine>(detail.empty() ? "cpu" : detail,
                                          context);
    if (kind == "torch")
      return make_torch_engine(detail.empty() ? "cpu" : detail, context);
    if (kind == "cuda") return make_cuda_engine(name, context);
    if (kind == "iree") return make_iree_engine(detail, context);
    if (kind == "module" && !detail.empty())
      return make_module_engine(detail, context);
  }
  throw UsageError(
      "'{}' is not an engine; choose auto[:DEVICE], cpu, torch[:DEVICE], "
      "iree[:DEVICE], cuda[:N] or module:PATH{}",
      name,
      detail.empty() && kind == "module"
          ? ""
          : did_you_mean(kind,
                         {"auto", "cpu", "torch", "iree", "cuda", "module"}));
}

}  // namespace optape
