#include <algorithm>

#include "jobs/test/axes.h"
#include "jobs/test/search.h"

// The small plain probe from which all others start.

namespace optape {
namespace {

// In an interpreter the cost lies in the rows, and hardly in the elements.
void trim_base(Prober& prober, const Subject& subject) {
  constexpr double kCheapEnough = 20;
  double cost = run_both(prober, subject, {}).value_or(0);
  const bool has_failed = prober.run({}).has_failed();
  for (size_t i = 0; i < prober.axes.size() && prober.is_interpreted(); ++i) {
    Axis& axis = prober.axes[i];
    while (cost > kCheapEnough && axis.base >= 4 * largest_divisor(axis) &&
           axis.base % (2 * axis.step) == 0) {
      const Probe half = Probe().with(axis.key(), axis.base / 2);
      const double own = run_both(prober, subject, half).value_or(cost);
      if (own > 0.75 * cost || prober.run(half).has_failed() != has_failed ||
          (!subject.differentiable.empty() &&
           prober.run(half.with(Probe::kPass, "backward")).has_failed() !=
               prober.run(Probe().with(Probe::kPass, "backward")).has_failed()))
        break;
      axis.base /= 2;
      cost = own;
    }
  }
}

}  // namespace

double affordable_cost(const Prober& prober) {
  return prober.is_interpreted() ? 400 : 40;
}

std::optional<double> run_both(Prober& prober, const Subject& subject,
                               const Probe& probe) {
  const ProbeResult& forward = prober.run(probe.forward());
  double cost = forward.cost;
  // A backward pass that raises on the example would refuse every probe.
  const Probe backward = prober.example().with(Probe::kPass, "backward");
  if (!subject.differentiable.empty() && probe.at("gradients") != "none" &&
      prober.run(backward).way != Trial::Way::kException)
    cost += prober.run(probe.with(Probe::kPass, "backward")).cost;
  return forward.status == ProbeResult::Status::kJudged ? std::optional(cost)
                                                        : std::nullopt;
}

void choose_base(Prober& prober, const InputMaker& maker,
                 const Subject& subject) {
  const Axes whole = prober.axes;
  const double example_cost =
      run_both(prober, subject, prober.example()).value_or(0);
  const ProbeResult& example = prober.run(prober.example());
  if (example.way == Trial::Way::kException ||
      example.result.judgement().method == Method::kNone) {
    if (!example.is_fatal()) return;
  }
  const double wanted = affordable_cost(prober) / 4;
  // If the kernel insists on some size, such as a head's, that axis is kept.
  std::vector<std::set<size_t>> choices = {{}};
  for (size_t i = 0; i < whole.size(); ++i) {
    choices.push_back({whole.size() - 1 - i});
    for (size_t j = 0; j < i; ++j) choices.push_back({i, j});
  }
  std::ranges::stable_sort(choices, {}, &std::set<size_t>::size);
  for (const std::set<size_t>& kept : choices) {
    std::optional<Axes> best;
    for (int64_t most = kSmallTensor; most >= 512; most /= 4) {
      prober.axes = reduced(whole, maker, most, kept);
      const std::optional<double> cost = run_both(prober, subject, {});
      if (!cost || (prober.run({}).has_failed() && !example.has_failed()))
        break;
      best = prober.axes;
      if (*cost <= wanted || example_cost <= wanted) break;
    }
    prober.axes = best.value_or(whole);
    if (best) return trim_base(prober, subject);
  }
}

}  // namespace optape
