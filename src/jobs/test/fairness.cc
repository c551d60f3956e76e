#include <algorithm>

#include "core/statistics.h"
#include "jobs/test/prober.h"

// The failures of probes that are not held against a kernel.

namespace optape {
namespace {

constexpr const char* kGivesInfinity = "the reference gives infinity";
constexpr const char* kIsDrowned = "rounding drowns the reference's own result";

bool has_values(const Probe& probe, const Words& kinds) {
  return std::ranges::any_of(probe.features, [&](const auto& feature) {
    return feature.first.ends_with(".values") &&
           contains(kinds, feature.second);
  });
}

}  // namespace

std::vector<Tensor> outputs_in(const Trial& trial) {
  std::vector<Tensor> outputs;
  for (const Argument& output : trial.execution.outcome.outputs()) {
    if (const Tensor x = elements_of(output.value); x.defined())
      outputs.push_back(x);
  }
  return outputs;
}

std::vector<Tensor> Prober::exact_outputs(const Call& call,
                                          const Trial& trial) {
  std::vector<Tensor> outputs;
  const Answer answer = subject_.verifier().reference_for(
      call.state == CallState::kNotRun ? as_tried(call, trial) : call,
      {Evaluator::Mode::kOracle, {}}, Effort::kValuesOnly);
  for (const Estimate& estimate :
       answer.reference ? answer.reference->outputs : Estimates()) {
    if (estimate.value.defined())
      outputs.push_back(estimate.value.to(estimate.dtype));
  }
  return outputs;
}

Words Prober::flaws_of_reference(const Call& call) {
  const Trial own = subject_.run_reference(call);
  Words flaws;
  for (const Tensor& output : exact_outputs(call, own)) {
    const Statistics found = statistics_of(output.as_real());
    if (found.nans > 0) flaws.emplace_back("the reference gives NaN");
    if (found.infinities > 0) flaws.emplace_back(kGivesInfinity);
  }
  const bool has_nan =
      std::ranges::any_of(outputs_in(own), [](const Tensor& output) {
        return statistics_of(output.as_real()).nans > 0;
      });
  if (own.judgement.verdict == Verdict::kFail || has_nan)
    flaws.emplace_back("the reference itself is wrong in the kernel's types");
  if (own.judgement.verdict == Verdict::kUnchecked &&
      own.judgement.method != Method::kNone)
    flaws.emplace_back(kIsDrowned);
  return flaws;
}

std::string Prober::why_unfair(const Probe& probe, const Call& call,
                               const Trial& trial) {
  Words flaws = flaws_of_reference(call);
  if (has_values(probe, {"masked"})) std::erase(flaws, kGivesInfinity);
  // However wide a budget is, rounding makes no NaN and no other shape.
  if (trial.way == Trial::Way::kNonFinite || !trial.judgement.mismatch ||
      probe.text().find(".values=") == std::string::npos)
    std::erase(flaws, kIsDrowned);
  if (flaws.empty()) return {};
  // What the reference does on plain inputs too says nothing of this probe.
  const Words usual = flaws_of_reference(
      call_of(Probe().with(Probe::kPass, probe.at(Probe::kPass))));
  std::erase_if(flaws,
                [&](const std::string& one) { return contains(usual, one); });
  return flaws.empty() ? "" : flaws[0];
}

// At a kink or a tie, every slope between the two sides is a valid gradient.
// Among tied maxima the shares may differ from PyTorch's, but not their total.
bool Prober::is_at_kink(const Probe& probe, const Call& call,
                        const Trial& trial) {
  const ReferenceFacts& facts = maker_.facts();
  if (!probe.is_backward() || trial.way != Trial::Way::kWrongValue ||
      !trial.judgement.mismatch)
    return false;
  // A row of one probability, for example, is 1 in every input.
  const bool is_aimed =
      has_values(probe, {"zeros", "ties", "thresholds"}) ||
      std::ranges::any_of(maker_.inputs(), [&](const Input& input) {
        const Shape shape = maker_.shapes_for(axes, probe).at(input.name);
        return input.profile.is_normalised() && !shape.empty() &&
               shape.back() == 1;
      });
  if (is_aimed && facts.has_kink && !facts.has_maximum) return true;
  const std::vector<Tensor> actual = outputs_in(trial);
  const bool ties_by_chance =
      std::ranges::any_of(actual, is_narrow_float, &Tensor::dtype) &&
      probe.text().find(".layout") == std::string::npos;
  if (!facts.has_maximum || !(is_aimed || ties_by_chance)) return false;
  return std::ranges::equal(
      actual, exact_outputs(call, trial), [](const Tensor& a, const Tensor& b) {
        const Statistics own = statistics_of(a);
        const Statistics other = statistics_of(b);
        const double chance = std::hypot(other.deviation, other.mean) /
                              std::sqrt(static_cast<double>(b.numel()));
        return std::abs(own.mean - other.mean) <= 0.05 * chance;
      });
}

// Among hundreds of probes, rounding alone may take one just past its budget.
// A bug shows again on other values.
bool Prober::is_chance(const Probe& probe, const Trial& trial) {
  const std::optional<Mismatch>& wrong = trial.judgement.mismatch;
  if (trial.way != Trial::Way::kWrongValue || (wrong && wrong->ratio > 8))
    return false;
  // In f32 that is a few steps of the type, which extreme values can cost any
  // kernel that orders its arithmetic in another way.
  const std::string text = probe.text();
  if (wrong &&
      (text.find("=mean:") != std::string::npos ||
       text.find("=scaled:") != std::string::npos) &&
      std::ranges::all_of(outputs_in(trial), [](const Tensor& output) {
        return is_float(output.dtype()) && !is_narrow_float(output.dtype());
      }))
    return true;
  for (const char* draw : {"again", "once-more"}) {
    if (try_again(probe.with("draw", draw)).second.has_failed()) return false;
  }
  return true;
}

}  // namespace optape
