#include "jobs/replay.h"

#include <set>

#include "core/error.h"
#include "core/text.h"
#include "engines/engine.h"
#include "tape/hash.h"
#include "verify/non_finite.h"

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

namespace {

// MATE's --no-run and --no-compare: no verdict is wanted, only no error.
Judgement carry_out(Engine& engine, Call& call, const ReplayOptions& options) {
  if (!options.runs) {
    const std::optional<Judgement> obstacle =
        options.compares ? Verifier::prepare_outcome(call) : std::nullopt;
    return obstacle.value_or(Judgement::without_method(
        Verdict::kUnchecked, "it was loaded, and not run"));
  }
  Execution execution;
  Judgement judgement =
      try_to_run(engine, call, {}, execution)
          .value_or(Judgement::without_method(Verdict::kUnchecked,
                                              "it ran, and was not compared"));
  judgement.add_faults(execution.faults);
  judgement.add_note(execution.note);
  return judgement;
}

void compare_with_record(const Call& call, const Execution& execution,
                         const AgreementRule& rule, CallResult& result) {
  Judgement judgement =
      judge_agreement(call, execution.outcome, rule, execution.is_binding);
  if (execution.lacks_history && judgement.verdict != Verdict::kPass)
    judgement = Judgement::without_method(
        Verdict::kUnchecked,
        "it differs, but its object's earlier calls were not all replayed");
  judgement.add_faults(execution.faults);
  judgement.add_note(execution.note);
  result.replayed = std::move(judgement);
  result.is_comparison = true;
}

uint64_t hash_of(const Outcome& outcome) {
  uint64_t hash = 0;
  for (const Argument& output : outcome.outputs()) {
    const Tensor elements = elements_of(output.value);
    if (!elements.defined()) continue;
    const Tensor dense = elements.contiguous();
    hash =
        checksum({dense.data(), static_cast<size_t>(dense.byte_count())}, hash);
  }
  return hash;
}

// Each new result is judged, and the worst stands.
void repeat(Verifier& verifier, Engine& engine, const Call& call,
            const Execution& first, const ReplayOptions& options,
            CallResult& result) {
  std::set<uint64_t> seen = {hash_of(first.outcome)};
  for (result.runs = 1; result.runs < options.repeats &&
                        result.replayed->verdict != Verdict::kError;
       ++result.runs) {
    Execution execution;
    CallResult again;
    again.replayed = try_to_run(engine, call, {}, execution);
    if (!seen.insert(hash_of(execution.outcome)).second &&
        execution.faults.empty())
      continue;
    if (!again.replayed && result.is_comparison)
      compare_with_record(call, execution, options.rule, again);
    else if (!again.replayed)
      again.replayed = verifier.judge_execution(call, execution);
    if (again.replayed->verdict > result.replayed->verdict)
      result.replayed = again.replayed;
  }
  result.distinct_results = std::ssize(seen);
}

CallResult replay_call(const Source& source, Verifier& verifier, Engine& engine,
                       Call& call, const ReplayOptions& options) {
  CallResult result = CallResult::of(call);
  result.recorded = result.replayed = Verifier::prepare(call);
  if (result.recorded) return result;
  if (!options.runs || !options.compares) {
    result.replayed = carry_out(engine, call, options);
    return result;
  }
  const bool is_fixed = options.rule.kind != AgreementRule::Kind::kRounding;
  if (is_fixed) {
    result.recorded = Verifier::prepare_outcome(call);
  } else if (call.state != CallState::kNotRun) {
    result.recorded = verifier.judge_recorded(call);
    result.non_finite =
        explain_non_finite(source, verifier, call, *result.recorded);
  }
  Execution execution;
  result.replayed = try_to_run(engine, call, {}, execution);
  if (result.replayed) return result;
  const bool lacks_reference =
      call.invocation && call.state == CallState::kReturned &&
      result.recorded && result.recorded->verdict == Verdict::kUnchecked &&
      result.recorded->method == Method::kNone;
  if (!is_fixed || result.recorded)
    result.replayed = verifier.judge_execution(call, execution);
  if (!result.replayed ||
      (lacks_reference && result.replayed->verdict == Verdict::kUnchecked &&
       result.replayed->method == Method::kNone))
    compare_with_record(call, execution, options.rule, result);
  // An object's state may change with each call.
  if (options.repeats > 1 &&
      (!call.invocation || call.invocation->receiver == 0))
    repeat(verifier, engine, call, execution, options, result);
  return result;
}

}  // namespace

Results replay(const Source& source, const CallSelection& selection,
               const JudgingOptions& judging, const ReplayOptions& options,
               const Progress& progress) {
  Verifier verifier(judging);
  const std::unique_ptr<Engine> engine =
      make_engine(options.engine, verifier.engine_context());
  const auto examine = [&](Call& call) {
    return replay_call(source, verifier, *engine, call, options);
  };
  Results results = examine_calls(source, selection, examine, progress);
  results.engine = options.engine;
  judging.annotate(results);
  if (!options.runs || !options.compares)
    results.carried_out = std::ssize(results.calls) + results.skipped;
  if (!options.runs) results.judging_flags.emplace_back("--no-run");
  if (!options.compares) results.judging_flags.emplace_back("--no-compare");
  if (options.repeats > 1)
    results.judging_flags.push_back(
        fmt::format("--repeat={}", options.repeats));
  const AgreementRule& rule = options.rule;
  if (rule.kind == AgreementRule::Kind::kExact)
    results.judging_flags.emplace_back("--exact");
  if (rule.kind == AgreementRule::Kind::kTolerance)
    append(results.judging_flags, {fmt::format("--rtol={}", rule.relative),
                                   fmt::format("--atol={}", rule.absolute)});
  return results;
}

}  // namespace optape
