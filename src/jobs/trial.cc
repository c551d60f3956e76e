#include "jobs/trial.h"

#include <algorithm>
#include <cmath>

#include "jobs/replay.h"

namespace optape {
namespace {

using Way = Trial::Way;

// "it wrote", "it left" or "it changed".
std::string kind_of_fault(const std::string& fault) {
  const size_t start =
      fault.starts_with("in matrix") ? fault.find(", ") + 2 : 0;
  return fault.substr(start, fault.find(' ', start + 3) - start);
}

Way way_of_error(const std::string& message) {
  const auto says = [&](const char* words) {
    return message.find(words) != std::string::npos;
  };
  if (says("the worker gave no answer")) return Way::kHang;
  return says("the kernel crashed") || says("the worker was ended") ||
                 says("the worker exited")
             ? Way::kCrash
             : Way::kException;
}

}  // namespace

std::string without_numbers(std::string text) {
  std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
  return text;
}

std::string_view name_of(Way way) {
  constexpr std::array<std::string_view, 8> kNames = {
      "pass",  "undecided", "wrong value", "NaN or infinity",
      "fault", "crash",     "hang",        "exception"};
  return kNames.at(static_cast<size_t>(way));
}

bool Trial::fails_like(const Trial& other) const {
  return has_failed() && way == other.way && detail == other.detail &&
         judgement.verdict >= other.judgement.verdict;
}

Trial try_call(Verifier& verifier, Engine& engine, const Call& call) {
  Trial trial;
  if (std::optional<Judgement> obstacle =
          try_to_run(engine, call, {}, trial.execution)) {
    trial.judgement = std::move(*obstacle);
    if (trial.judgement.verdict == Verdict::kError)
      trial.way = way_of_error(trial.judgement.reason);
    if (trial.way == Way::kException)
      trial.detail = without_numbers(trial.judgement.reason);
    return trial;
  }
  // A function that has never run shows only now what kind of outputs it has.
  const bool is_new = call.invocation && call.state == CallState::kNotRun;
  const Judgement& judgement = trial.judgement = verifier.judge_execution(
      is_new ? as_tried(call, trial) : call, trial.execution);
  if (judgement.verdict == Verdict::kPass) {
    trial.way = Way::kPass;
  } else if (!judgement.faults.empty()) {
    trial.way = Way::kFault;
    trial.detail = kind_of_fault(judgement.faults[0]);
  } else if (judgement.checked()) {
    const std::optional<Mismatch>& wrong = judgement.mismatch;
    trial.way = wrong && !std::isfinite(wrong->actual) ? Way::kNonFinite
                                                       : Way::kWrongValue;
    if (!wrong) trial.detail = "form";
  }
  return trial;
}

Call load_call(const Source& source, const std::string& id) {
  Call call;
  CallSelection{{}, {id}, ""}.for_each(
      source, [&](Call& found) { call = std::move(found); });
  if (const std::optional<Judgement> obstacle = Verifier::prepare(call))
    throw Error("call {} ({}) cannot be run again: {}", id, call.op,
                obstacle->reason);
  if (call.state == CallState::kReturned) {
    if (const std::optional<Judgement> obstacle =
            Verifier::prepare_outcome(call))
      throw Error("call {} ({}): {}", id, call.op, obstacle->reason);
  }
  return call;
}

Call for_variants(Call call) {
  for_each_outcome_tensor(call.outcome, [](TensorValue& tensor) {
    const std::string device = tensor.device;
    const uint64_t storage = tensor.storage;
    tensor = TensorValue::without_elements(tensor.dtype, tensor.shape);
    tensor.device = device;
    tensor.storage = storage;
  });
  call.drop_reference_for_these_values();
  return call;
}

std::string recorded_engine(const Call& call) {
  std::string engine = "torch";
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    if (tensor.device != "cpu") engine = "torch:" + tensor.device;
  });
  return engine;
}

Call as_tried(Call call, const Trial& trial) {
  const bool has_returned = trial.judgement.verdict != Verdict::kError;
  call.state = has_returned ? CallState::kReturned : CallState::kUnfinished;
  call.numerics = call.numerics.with(trial.execution.numerics);
  call.outcome = trial.execution.outcome;
  call.outcome.faults = trial.execution.faults;
  return call;
}

}  // namespace optape
