#include "engines/engine.h"

#include "core/error.h"
#include "core/text.h"
#include "engines/cpu/cpu_engine.h"
#include "engines/iree/iree_engine.h"
#include "engines/module/module_engine.h"
#include "engines/torch/torch_engine.h"

namespace optape {
namespace {

// The cpu engine where it has the operator, and PyTorch for the rest.
class AutoEngine : public Engine {
 public:
  explicit AutoEngine(const EngineContext& context)
      : cpu_(make_cpu_engine(context)),
        torch_(make_torch_engine("cpu", context)) {}

  Execution run(const Call& call, const Repeats& repeats) override {
    try {
      return cpu_->run(call, repeats);
    } catch (const Unsupported& on_cpu) {
      try {
        return torch_->run(call, repeats);
      } catch (const Unavailable& on_torch) {
        throw Unsupported("{}, and {}", on_cpu.what(), on_torch.what());
      }
    }
  }

 private:
  std::unique_ptr<Engine> cpu_;
  std::unique_ptr<Engine> torch_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(const std::string& name,
                                    const EngineContext& context) {
  const auto [kind, detail] = split_once(name, ':');
  if (name == "auto") return std::make_unique<AutoEngine>(context);
  if (name == "cpu") return make_cpu_engine(context);
  if (!name.ends_with(':')) {
    if (kind == "torch")
      return make_torch_engine(detail.empty() ? "cpu" : detail, context);
    if (kind == "iree") return make_iree_engine(detail, context);
    if (kind == "module" && !detail.empty())
      return make_module_engine(detail, context);
  }
  throw UsageError(
      "'{}' is not an engine; choose auto, cpu, torch[:DEVICE], iree[:DEVICE] "
      "or module:PATH",
      name);
}

}  // namespace optape
