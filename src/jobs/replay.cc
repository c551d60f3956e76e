#include "jobs/replay.h"

#include "core/error.h"
#include "engines/engine.h"

namespace optape {
namespace {

Judgement run_and_judge(Engine& engine, Verifier& verifier, const Call& call) {
  Execution execution;
  try {
    execution = engine.run(call);
  } catch (const Unavailable&) {
    throw;
  } catch (const Unsupported& error) {
    return Judgement::without_method(Verdict::kUnchecked, error.what());
  } catch (const std::exception& error) {
    return Judgement::without_method(Verdict::kError, error.what());
  }
  return verifier.judge_execution(call, execution);
}

}  // namespace

Results replay(const Source& source, const CallSelection& selection,
               const JudgingOptions& options, const std::string& engine_name,
               const Progress& progress) {
  Verifier verifier(options);
  const std::unique_ptr<Engine> engine =
      make_engine(engine_name, verifier.engine_context());
  const auto examine = [&](Call& call) {
    CallResult result = CallResult::of(call);
    result.recorded = result.replayed = Verifier::prepare(call);
    if (result.recorded) return result;
    result.recorded = verifier.judge_recorded(call);
    result.replayed = run_and_judge(*engine, verifier, call);
    return result;
  };
  Results results = examine_calls(source, selection, examine, progress);
  results.engine = engine_name;
  options.annotate(results);
  return results;
}

}  // namespace optape
