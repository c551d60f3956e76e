#include "verify/verifier.h"

#include <algorithm>

#include "bindings/functions.h"
#include "bindings/outputs.h"
#include "bindings/regions.h"
#include "core/error.h"
#include "core/text.h"
#include "engines/worker/worker.h"
#include "verify/functions.h"
#include "verify/torch_library.h"

namespace optape {
namespace {

Judgement unchecked(std::string reason) {
  return Judgement::without_method(Verdict::kUnchecked, std::move(reason));
}

Judgement incomplete(std::string reason) {
  return Judgement::without_method(Verdict::kIncomplete, std::move(reason));
}

// Why some value is not on record, or nothing.
std::string missing_data(const Arguments& arguments,
                         bool minds_objects = true) {
  std::string reason;
  for (const Argument& argument : arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      const auto* tensor = leaf.get_if<TensorValue>();
      const auto* symbol = leaf.get_if<Symbol>();
      if (!reason.empty() || is_context(argument)) return;
      if (tensor != nullptr && !tensor->absent.empty() &&
          tensor->absent != TensorValue::kUnneeded) {
        reason =
            fmt::format("`{}` has no data: {}", argument.name, tensor->absent);
      } else if (minds_objects && symbol != nullptr &&
                 symbol->kind == "object") {
        reason = fmt::format("`{}` is a {}, which is not recorded",
                             argument.name, symbol->name);
      }
    });
  }
  return reason;
}

std::string device_of(const Outcome& outcome) {
  std::string device = "cpu";
  for_each_outcome_tensor(outcome, [&](const TensorValue& tensor) {
    if (tensor.device != "cpu") device = tensor.device;
  });
  return device;
}

// A function does not declare what it writes, so a weight that another thread
// changes looks like one of its outputs. Names the argument to which that may
// have happened in a call that failed, or nothing.
std::string input_changed_by_another(const Call& call,
                                     const Judgement& judgement) {
  if (!call.invocation || !call.outcome.is_concurrent ||
      judgement.verdict != Verdict::kFail)
    return {};
  constexpr std::string_view kStray = "the input ";
  if (judgement.mismatch && judgement.mismatch->output.starts_with(kStray))
    return judgement.mismatch->output.substr(kStray.size());
  if (is_bound_function(call)) return {};
  const Arguments outputs = call.outcome.outputs();
  Words changed = call.written;
  // One that is also returned is an output.
  std::erase_if(changed, [&](const std::string& name) {
    return find_argument(outputs, name) == nullptr;
  });
  const size_t expected = returned_by(call.outcome).empty() ? 1 : 0;
  return changed.size() > expected ? changed.front() : "";
}

Judgement compare_with(const Reference& reference,
                       const ReferenceRequest& request, Detail detail) {
  Judgement judgement =
      reference.judge_as_a_whole ? reference.judge_as_a_whole(detail)
      : is_judged_as_function(request)
          ? judge_function(request.call, reference, request.outcome, detail)
          : judge(reference, request.outcome.outputs(), detail);
  if (judgement.verdict == Verdict::kPass && !reference.doubt.empty()) {
    judgement.verdict = Verdict::kUnchecked;
    judgement.reason = "it agrees with its reference, but " + reference.doubt;
  }
  return judgement;
}

// Tries a failure against the worst-case bound, and under each numerics setting
// that was not declared.
void diagnose(ReferenceRequest request, const Reference& first,
              Judgement& judgement) {
  const Numerics declared = request.evaluator.numerics;
  const bool has_formula = first.method == Method::kOracle;
  request.effort = Effort::kQuick;
  request.evaluator.operations = nullptr;
  const auto verdict_under = [&](Evaluator::Mode mode, Numerics numerics) {
    request.evaluator.mode = mode;
    request.evaluator.numerics = numerics;
    const Answer answer = find_reference(request);
    return answer.reference
               ? compare_with(*answer.reference, request, Detail::kVerdictOnly)
                     .verdict
               : Verdict::kUnchecked;
  };
  if (has_formula) {
    judgement.exceeds_hard_bound =
        verdict_under(Evaluator::Mode::kHardBound, declared) == Verdict::kFail;
  }
  for (const auto& [setting, name] : kSettings) {
    if (!declared.has(setting) &&
        (has_formula || first.relevant.has(setting)) &&
        verdict_under(Evaluator::Mode::kOracle, declared.with(setting)) ==
            Verdict::kPass)
      judgement.explained_by.emplace_back(name);
  }
}

// Dynamo's own mistakes show only against the uncompiled function.
void note_compiled_references(Results& results) {
  const auto has = [&](std::string_view op) {
    return std::ranges::any_of(results.calls, [&](const CallResult& call) {
      return call.op == op && call.judgement().method != Method::kNone;
    });
  };
  if (has("torch.compile")) {
    results.notices.push_back(
        {false,
         "the results of compiled code were compared with the uncompiled "
         "function's; gradients were not"});
  } else if (has("inductor.graph")) {
    const bool was_asked =
        std::ranges::count(results.calls, "torch.compile", &CallResult::op) > 0;
    results.notices.push_back(
        {false,
         fmt::format("compiled code was compared with the graph that Dynamo "
                     "captured; {} with the uncompiled function",
                     was_asked ? "it could not be compared"
                               : "`run --against-eager` also compares it")});
  }
}

}  // namespace

void JudgingOptions::annotate(Results& results) const {
  if (!diagnoses_every_failure) keep_first_diagnoses(results.calls);
  note_compiled_references(results);
  std::vector<std::string>& flags = results.judging_flags;
  for (const std::string& binding : bindings) {
    const std::string glob = UserBinding::parse(binding).op;
    if (results.dropped.passed == 0 &&
        std::ranges::none_of(results.calls, [&](const CallResult& call) {
          return operator_matches(glob, call.op);
        })) {
      results.notices.push_back(
          {false, "--bind " + binding + " matched no call"});
    }
    flags.insert(flags.end(), {"--bind", binding});
  }
  if (!tile.empty()) flags.insert(flags.end(), {"--tile", tile});
  if (!numerics.empty()) {
    flags.insert(flags.end(), {"--numerics", join(numerics, ",")});
  }
  for (const std::string& name : worker.allowed_imports) {
    flags.insert(flags.end(), {"--allow-import", name});
  }
}

Verifier::Verifier(const JudgingOptions& options)
    : bindings_(options.bindings),
      declared_(Numerics::parse(options.numerics)),
      worker_(options.worker),
      timeout_seconds_(options.worker.timeout_seconds),
      schedule_(Schedule::parse(options.tile)),
      diagnoses_every_failure_(options.diagnoses_every_failure) {}

std::optional<Judgement> Verifier::prepare(Call& call) {
  if (call.state == CallState::kDamaged) return incomplete(call.remark);
  // A function may take a stream or a logger, on which its values do not
  // depend.
  std::string obstacle = missing_data(call.arguments, !call.invocation);
  // Dropout returns its mask, and is recorded in full for that.
  const bool has_its_mask =
      call.op.starts_with("aten.native_dropout.") && !call.arguments.empty() &&
      call.arguments[0].value.get_if<TensorValue>() != nullptr &&
      call.arguments[0].value.get_if<TensorValue>()->absent.empty();
  if (call.role == Role::kRandom && !has_its_mask)
    obstacle = "its output is random";
  if (call.role == Role::kCollective)
    obstacle = "it depends on other processes";
  if (call.role == Role::kOpaque) obstacle = call.remark;
  if (!call.computes()) obstacle = "it computes nothing";
  if (!obstacle.empty()) {
    Judgement judgement = call.state == CallState::kUnfinished
                              ? incomplete(call.remark)
                              : unchecked(obstacle);
    judgement.add_faults(call.outcome.faults);
    return judgement;
  }
  try {
    load_inputs(call);
    narrow_to_regions(call.arguments);
  } catch (const Error& error) {
    return incomplete(error.what());
  }
  return std::nullopt;
}

std::optional<Judgement> Verifier::prepare_outcome(Call& call) {
  if (call.state == CallState::kUnfinished) return incomplete(call.remark);
  if (call.state == CallState::kAbandoned) return unchecked(call.remark);
  if (call.state == CallState::kNotRun)
    return unchecked("it has no recorded output; `optape replay` runs it");
  try {
    load(call.outcome);
  } catch (const Error& error) {
    return incomplete(error.what());
  }
  narrow_to_regions(call.outcome);
  return std::nullopt;
}

Judgement Verifier::judge_recorded(Call& call) {
  if (std::optional<Judgement> obstacle = prepare_outcome(call))
    return *obstacle;
  const bool is_diagnosed = diagnoses_every_failure_ ||
                            !call.outcome.faults.empty() ||
                            call.outcome.is_concurrent || quota_.admits(call);
  Judgement judgement =
      judge_outcome(call, call.outcome, device_of(call.outcome), call.numerics,
                    is_diagnosed ? Detail::kFull : Detail::kVerdictOnly);
  if (const std::string input = input_changed_by_another(call, judgement);
      !input.empty()) {
    judgement = unchecked(fmt::format(
        "its input `{}` changed during the call, while another thread or "
        "process was running",
        input));
  }
  if (call.has_unconfirmed_inputs && judgement.verdict > Verdict::kUnchecked) {
    judgement = unchecked(
        "its result does not suit its stored inputs, but the program ended "
        "before those were confirmed to be the ones that it had");
  }
  judgement.add_faults(call.outcome.faults);
  if (is_diagnosable(judgement)) {
    if (is_diagnosed) {
      quota_.count_failure(call);
    } else {
      drop_diagnosis(judgement);
    }
  }
  return judgement;
}

Judgement judge_request(ReferenceRequest request, Detail detail) {
  double operations = 0;
  request.evaluator.operations = &operations;
  request.evaluator.has_shuffled_terms = request.call.plan.has_value();
  const Answer answer = find_reference(request);
  if (!answer.reference) return unchecked(answer.reason);
  Judgement judgement = compare_with(*answer.reference, request, detail);
  if (answer.reference->method == Method::kFallback) return judgement;
  judgement.operations = operations;
  const bool has_failed = answer.reference->method == Method::kOracle
                              ? is_diagnosable(judgement)
                              : judgement.verdict == Verdict::kFail;
  if (detail == Detail::kFull && has_failed)
    diagnose(request, *answer.reference, judgement);
  return judgement;
}

Judgement Verifier::judge_execution(const Call& call,
                                    const Execution& execution) {
  std::optional<Judgement> worst;
  for (const Call& part : execution.parts) {
    // A glob of --bind is meant for the program's operators, not for these.
    Judgement judgement =
        Verifier({}).judge_outcome(part, part.outcome, execution.device,
                                   execution.numerics.with(declared_));
    if (!worst || judgement.verdict > worst->verdict)
      worst = std::move(judgement);
  }
  Judgement judgement =
      worst ? *worst
            : judge_outcome(call, execution.outcome, execution.device,
                            execution.numerics);
  judgement.add_faults(execution.faults);
  judgement.add_note(execution.note);
  if (judgement.verdict == Verdict::kFail && !execution.hint.empty())
    judgement.reason += " (" + execution.hint + ")";
  return judgement;
}

Answer Verifier::reference_for(const Call& call, Evaluator evaluator,
                               Effort effort) {
  evaluator.numerics = evaluator.numerics.with(declared_);
  evaluator.has_shuffled_terms = call.plan.has_value();
  return find_reference({call, call.outcome, device_of(call.outcome), evaluator,
                         bindings_, &worker_, effort});
}

Simulated Verifier::simulate(SimulationRequest request,
                             const std::string& device, Numerics numerics) {
  const Call none;
  const Effort effort = request.effort;
  return simulate_for({none,
                       none.outcome,
                       device,
                       {Evaluator::Mode::kOracle, numerics.with(declared_)},
                       bindings_,
                       &worker_,
                       effort},
                      std::move(request));
}

Judgement Verifier::judge_outcome(const Call& call, const Outcome& outcome,
                                  const std::string& device, Numerics numerics,
                                  Detail detail) {
  if (std::string reason = missing_data(outcome.outputs()); !reason.empty())
    return unchecked(std::move(reason));
  const Evaluator oracle{Evaluator::Mode::kOracle, numerics.with(declared_)};
  try {
    return judge_request({call, outcome, device, oracle, bindings_, &worker_},
                         detail);
  } catch (const Unsupported& error) {
    return unchecked(error.what());
  } catch (const Unavailable& error) {
    // A reference that the user named must not drop out unnoticed.
    return Judgement::without_method(
        Verdict::kError,
        fmt::format("its reference cannot run: {}", error.what()));
  } catch (const std::exception& error) {
    return Judgement::without_method(
        Verdict::kError,
        fmt::format("no reference could be computed: {}", error.what()));
  }
}

}  // namespace optape
