#include "engines/cpu/cpu_engine.h"

#include "bindings/bindings.h"
#include "core/error.h"

namespace optape {
namespace {

class CpuEngine : public Engine {
 public:
  explicit CpuEngine(const Bindings& bindings) : bindings_(bindings) {}

  Execution run(const Call& call) override {
    try {
      return {outcome_of(bindings_.lower(call, {Evaluator::Mode::kFast, {}})),
              "optape",
              {}};
    } catch (const Unsupported& error) {
      throw Unsupported("the cpu engine does not implement {}", error.what());
    }
  }

 private:
  const Bindings& bindings_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const EngineContext& context) {
  return std::make_unique<CpuEngine>(context.bindings);
}

}  // namespace optape
