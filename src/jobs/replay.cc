#include "jobs/replay.h"

#include "core/error.h"
#include "engines/engine.h"

namespace optape {

std::optional<Judgement> try_to_run(Engine& engine, const Call& call,
                                    const Repeats& repeats,
                                    Execution& execution) {
  try {
    execution = engine.run(call, repeats);
    return std::nullopt;
  } catch (const Unavailable&) {
    throw;
  } catch (const Unsupported& error) {
    return Judgement::without_method(Verdict::kUnchecked, error.what());
  } catch (const std::exception& error) {
    return Judgement::without_method(Verdict::kError, error.what());
  }
}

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
    if (call.state != CallState::kNotRun)
      result.recorded = verifier.judge_recorded(call);
    Execution execution;
    result.replayed = try_to_run(*engine, call, {}, execution);
    if (!result.replayed)
      result.replayed = verifier.judge_execution(call, execution);
    return result;
  };
  Results results = examine_calls(source, selection, examine, progress);
  results.engine = engine_name;
  options.annotate(results);
  return results;
}

}  // namespace optape
