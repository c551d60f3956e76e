#include "verify/compiled.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "verify/fallback.h"
#include "verify/fallback_budget.h"

// A graph rounds at every node, so its probes do too, in the worker. Its inputs
// are exact: nudging a mask of ones would swamp everything behind it.

namespace optape {
namespace {

constexpr int64_t kProbes = 2;
// Coarse probes look for choices, such as an argmax, that rounding can change.
constexpr int64_t kCoarseProbes = 8;
constexpr double kCoarseness = 4;

// Each write counts, whether or not it is also returned.
Arguments all_outputs(const Outcome& outcome) {
  Arguments outputs;
  for (const Value& result : outcome.results)
    outputs.push_back({fmt::format("output {}", outputs.size()), result});
  outputs.insert(outputs.end(), outcome.writes.begin(), outcome.writes.end());
  return outputs;
}

Tensor reals_of(const Arguments& run, size_t output) {
  const Tensor tensor =
      output < run.size() ? elements_of(run[output].value) : Tensor();
  return tensor.defined() ? tensor.as_real() : tensor;
}

double largest_distance(const Tensor& a, const Tensor& b) {
  double largest = 0;
  for (int64_t i = 0; i < a.numel(); ++i)
    largest =
        std::max(largest, std::abs(a.at(i) - (b.defined() ? b.at(i) : 0)));
  return largest;
}

// Leaves each row undecided in which a probe jumps far beyond the budget.
Budget without_jumps(const Estimate& estimate,
                     const std::vector<Tensor>& probes) {
  const Tensor exact = estimate.value.as_real();
  const int64_t total = exact.numel();
  const int64_t length = exact.rank() > 0 ? exact.dim(-1) : 1;
  std::vector<double> budgets(total);
  for (int64_t start = 0; start < total; start += length) {
    bool jumps = false;
    for (int64_t i = start; i < start + length; ++i) {
      budgets[i] = estimate.budget.at(i);
      for (const Tensor& probe : probes)
        jumps |= std::abs(probe.at(i) - exact.at(i)) > kCoarseness * budgets[i];
    }
    if (jumps) std::fill_n(budgets.begin() + start, length, Budget::kUndecided);
  }
  return Budget::by_element(
      0, [all = std::move(budgets)](int64_t i, double) { return all[i]; });
}

class RegionJudge {
 public:
  RegionJudge(TorchWorker& worker, const Call& call, const Arguments& outputs,
              Numerics numerics, bool is_eager)
      : worker_(worker),
        call_(call),
        outputs_(outputs),
        wide_(in_float64(call)),
        units_(call, numerics) {
    wide_.numerics = numerics;
    for_each_tensor(outputs, [&](const TensorValue& output) {
      units_.include(output.dtype);
    });
    try {
      exact_ = run_wide(std::nullopt);
      plain_ = run(call, {});
    } catch (const InvalidCall& error) {
      throw Unsupported("its graph does not run on the CPU: {}", error.what());
    }
    if (exact_.size() != outputs.size() || plain_.size() != outputs.size())
      throw Unsupported("it has {} outputs, and its graph {}", outputs.size(),
                        exact_.size());
    is_plain_evidence_ = !is_eager;
    for (int64_t seed = 0; seed < kProbes; ++seed)
      probes_.push_back(probe(seed, 1));
  }

  Judgement conclude() {
    std::optional<Judgement> worst;
    int64_t undecided = 0;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!reals_of(exact_, i).defined()) continue;
      Judgement judgement = judge_output(i);
      undecided += judgement.undecided;
      if (judgement.verdict == Verdict::kUnchecked && is_minor(i)) continue;
      // A pass of what the graph only saves or hands on says little.
      if (judgement.verdict == Verdict::kPass && !is_visible(i)) continue;
      if (!worst || judgement.verdict > worst->verdict)
        worst = std::move(judgement);
    }
    if (!worst) throw Unsupported("it has no output that can be judged");
    worst->undecided = undecided;
    return *worst;
  }

 private:
  Arguments run(const Call& call, const TorchRequest& request) {
    return all_outputs(worker_.run(call, request));
  }

  Arguments run_wide(std::optional<TorchRequest::Probe> probe) {
    return run(
        wide_,
        {.default_dtype = DType::kF64, .probe = probe, .widens_graph = true});
  }

  Arguments probe(int64_t seed, double coarseness) {
    try {
      return run_wide({{seed, coarseness}});
    } catch (const InvalidCall&) {
      return {};  // Rounding may move an index out of its range.
    }
  }

  std::vector<Tensor> counterparts(const std::vector<Arguments>& runs,
                                   size_t output) const {
    std::vector<Tensor> tensors;
    for (const Arguments& one : runs) {
      const Tensor tensor = reals_of(one, output);
      if (tensor.defined() &&
          tensor.shape() == reals_of(exact_, output).shape())
        tensors.push_back(tensor);
    }
    return tensors;
  }

  Judgement judge_output(size_t i) {
    Estimate estimate{elements_of(exact_[i].value),
                      elements_of(plain_[i].value).dtype()};
    Evidence evidence{reals_of(exact_, i), counterparts(probes_, i), {}};
    if (is_plain_evidence_) {
      for (const Tensor& plain : counterparts({plain_}, i))
        evidence.plain = plain;
    }
    estimate.budget = fallback_budget(evidence, units_);
    Judgement first = judge({Method::kFallback, {estimate}}, {outputs_[i]});
    if (!first.mismatch) return first;
    while (std::ssize(coarse_) < kCoarseProbes)
      coarse_.push_back(probe(kProbes + std::ssize(coarse_), kCoarseness));
    estimate.budget = without_jumps(estimate, counterparts(coarse_, i));
    return judge({Method::kFallback, {estimate}}, {outputs_[i]});
  }

  bool is_visible(size_t output) const {
    const std::optional<Shape>& visible = call_.compiled->visible_results;
    return !visible || output >= call_.outcome.results.size() ||
           std::ranges::count(*visible, static_cast<int64_t>(output)) > 0;
  }

  // Saved for the backward pass; or zero but for rounding, as the gradient of
  // a bias before a softmax is. It may fail, but need not be decisive.
  bool is_minor(size_t output) const {
    const Tensor exact = reals_of(exact_, output);
    const std::vector<Tensor> probes = counterparts(probes_, output);
    return !is_visible(output) ||
           (is_float(exact.dtype()) && !probes.empty() &&
            largest_distance(exact, {}) < largest_distance(exact, probes[0]));
  }

  TorchWorker& worker_;
  const Call& call_;
  const Arguments& outputs_;
  Call wide_;
  RoundingUnits units_;
  bool is_plain_evidence_ = true;
  Arguments exact_;
  Arguments plain_;
  std::vector<Arguments> probes_;
  std::vector<Arguments> coarse_;
};

}  // namespace

Judgement judge_compiled(const ReferenceRequest& request) {
  const Call& call = request.call;
  const Arguments outputs = all_outputs(request.outcome);
  // A replay on the CPU is the plain run itself, which must have no say in its
  // own budget.
  const bool is_eager =
      &request.outcome != &call.outcome && request.device == "cpu";
  try {
    Judgement judgement = RegionJudge(*request.worker, call, outputs,
                                      request.evaluator.numerics, is_eager)
                              .conclude();
    if (judgement.verdict != Verdict::kPass || call.compiled->doubt.empty())
      return judgement;
    return Judgement::without_method(
        Verdict::kUnchecked,
        "it agrees with its graph, but " + call.compiled->doubt);
  } catch (const Unavailable& error) {
    return Judgement::without_method(
        Verdict::kUnchecked,
        fmt::format("the fallback cannot run: {}", error.what()));
  }
}

}  // namespace optape
