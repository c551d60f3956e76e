#include "engines/cpu/cpu_engine.h"

#include "bindings/bindings.h"
#include "core/error.h"

namespace optape {
namespace {

class CpuEngine : public Engine {
 public:
  explicit CpuEngine(const Bindings& bindings) : bindings_(bindings) {}

  Execution run(const Call& call) override {
    Estimates estimates;
    try {
      estimates = bindings_.lower(call, {Evaluator::Mode::kFast, {}});
    } catch (const Unsupported& error) {
      throw Unsupported("the cpu engine does not implement {}", error.what());
    }
    Execution execution{{}, "optape", {}};
    for (const Estimate& estimate : estimates) {
      Value& result = execution.outcome.results.emplace_back();
      if (!estimate.value.defined()) continue;
      result.content = TensorValue::of(estimate.value.to(estimate.dtype));
    }
    return execution;
  }

 private:
  const Bindings& bindings_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const EngineContext& context) {
  return std::make_unique<CpuEngine>(context.bindings);
}

}  // namespace optape
