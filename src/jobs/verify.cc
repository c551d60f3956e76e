#include "jobs/verify.h"

#include "verify/non_finite.h"

namespace optape {

CallResult verify_call(Call& call, const Source& source,
                       const Collectives& collectives, Verifier& verifier) {
  CallResult result = CallResult::of(call);
  result.recorded = collectives.judge(call);
  if (!result.recorded) result.recorded = Verifier::prepare(call);
  if (result.recorded) return result;
  result.recorded = verifier.judge_recorded(call);
  result.non_finite =
      explain_non_finite(source, verifier, call, *result.recorded);
  return result;
}

Results verify(const Source& source, const CallSelection& selection,
               const JudgingOptions& options, const Progress& progress) {
  Verifier verifier(options);
  const Collectives collectives(source);
  const auto examine = [&](Call& call) {
    return verify_call(call, source, collectives, verifier);
  };
  Results results = examine_calls(source, selection, examine, progress);
  options.annotate(results);
  return results;
}

Results survey(const Source& source, const CallSelection& selection) {
  const auto examine = [](Call& call) {
    CallResult result = CallResult::of(call);
    const bool is_incomplete = call.state == CallState::kUnfinished ||
                               call.state == CallState::kDamaged;
    result.recorded =
        is_incomplete
            ? Judgement::without_method(Verdict::kIncomplete, call.remark)
            : Judgement::without_method(Verdict::kUnchecked,
                                        "the run had --no-verify");
    return result;
  };
  return examine_calls(source, selection, examine, {});
}

}  // namespace optape
