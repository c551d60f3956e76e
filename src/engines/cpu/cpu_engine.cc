#include "engines/cpu/cpu_engine.h"

#include "bindings/bindings.h"
#include "core/error.h"

namespace optape {
namespace {

class CpuEngine : public Engine {
 public:
  explicit CpuEngine(const EngineContext& context) : context_(context) {}

  Execution run(const Call& call, const Repeats& repeats) override {
    Execution execution{{}, "optape", {}};
    execution.is_binding = true;
    Schedule schedule = context_.schedule;
    if (call.plan && !call.plan->tile.empty() && schedule == Schedule())
      schedule = {call.plan->tile[0], call.plan->tile[1], call.plan->tile[2]};
    const auto run_once = [&] {
      // The allocator then has the last outcome's memory to give again.
      execution.outcome = {};
      execution.outcome = outcome_of(context_.bindings.lower(
          call, {Evaluator::Mode::kFast, {}, nullptr, schedule}));
    };
    try {
      run_once();
      execution.samples = time_repeats(repeats, run_once);
      return execution;
    } catch (const Unsupported& error) {
      throw Unsupported("the cpu engine does not implement {}", error.what());
    }
  }

 private:
  EngineContext context_;
};

}  // namespace

std::unique_ptr<Engine> make_cpu_engine(const EngineContext& context) {
  return std::make_unique<CpuEngine>(context);
}

}  // namespace optape
