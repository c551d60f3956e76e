#include "oracle/simulation.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "core/memory.h"

namespace optape {
namespace {

constexpr int64_t kCoarseRuns = 8;

class Simulation {
 public:
  explicit Simulation(SimulationRequest request)
      : request_(std::move(request)),
        finder_(request_.graph, request_.inner_calls != nullptr
                                    ? *request_.inner_calls
                                    : no_calls_) {
    for (const WantedOutput& output : request_.outputs) {
      request_.conditions.has_f64_output |=
          output.value && real_part(output.dtype) == DType::kF64;
    }
    for_each_tensor(request_.arguments, [&](const TensorValue& tensor) {
      request_.conditions.has_codes |= holds_codes(tensor.dtype);
    });
    double& coarsest = request_.resolution.coarsest_unit;
    const auto include = [&](std::optional<DType> dtype) {
      if (dtype && is_float(*dtype) && size_of(*dtype) == 2)
        coarsest = std::max(coarsest, unit_roundoff(*dtype));
    };
    include(request_.conditions.narrow);
    for (const Graph::Node& node : request_.graph.nodes)
      std::ranges::for_each(node.dtypes, include);
  }

  Simulated run() {
    run_exactly();
    if (request_.effort != Effort::kValuesOnly) settle();
    double largest = 0;
    for (const Target& target : targets_)
      largest = std::max(largest, target.spread->largest());
    for (const Target& target : targets_) {
      Estimate& estimate = target.is_cut ? result_.cuts[target.place].second
                                         : result_.outputs[target.place];
      estimate = target.spread->estimate();
      // It is zero but for rounding, and that is small beside the others.
      const double noise = target.spread->typical_budget();
      estimate.is_minor =
          target.spread->largest() < 10 * noise && noise < largest / 10;
    }
    result_.first_stray = finder_.first_stray();
    return std::move(result_);
  }

 private:
  struct Target {
    NodeResult value;
    std::shared_ptr<Spread> spread;
    bool is_cut;
    size_t place;
    bool is_open = true;
  };

  void add_target(NodeResult value, const Tensor& exact, DType dtype,
                  const Tensor& actual, bool is_cut, size_t place) {
    const bool is_judged = request_.effort != Effort::kFull;
    targets_.push_back(
        {value,
         std::make_shared<Spread>(exact, dtype, is_judged ? actual : Tensor(),
                                  request_.resolution),
         is_cut, place});
  }

  void run_exactly() {
    std::vector<NodeResult> wanted;
    std::vector<size_t> places;
    for (size_t i = 0; i < request_.outputs.size(); ++i) {
      if (!request_.outputs[i].value) continue;
      wanted.push_back(*request_.outputs[i].value);
      places.push_back(i);
    }
    result_.outputs.resize(request_.outputs.size());
    const auto deliver = [&](size_t i, const Tensor& exact) {
      const WantedOutput& output = request_.outputs[places[i]];
      if (exact.defined())
        add_target(wanted[i], exact, output.dtype, output.actual, false,
                   places[i]);
    };
    const auto inspect = [&](int64_t node, const WalkHooks::Lookup& lookup) {
      for (Cut& cut : finder_.inspect(node, lookup)) {
        add_target(cut.source, std::exchange(cut.exact, {}),
                   cut.recorded.dtype(), cut.recorded, true,
                   result_.cuts.size());
        result_.cuts.emplace_back(std::move(cut), Estimate());
      }
    };
    GraphRun exact{request_.conditions};
    walk(request_.graph, request_.arguments, wanted, finder_.substitutions(),
         {deliver, inspect}, exact);
    result_.operations = exact.operations;
    result_.has_run_pytorch = exact.has_run_pytorch;
    result_.relevant = exact.relevant;
  }

  // Returns whether any value still needs runs.
  bool review() {
    for (Target& target : targets_)
      target.is_open = target.is_open && target.spread->needs_more_runs();
    return std::ranges::any_of(targets_, &Target::is_open);
  }

  // Runs the part of the graph that the open values need. Returns false if the
  // run went astray, as when rounding moves an index out of its range.
  bool add_run(GraphRun& run, Spread::RunKind kind) {
    std::vector<NodeResult> wanted;
    std::vector<Spread*> spreads;
    for (const Target& target : targets_) {
      if (!target.is_open) continue;
      wanted.push_back(target.value);
      spreads.push_back(target.spread.get());
    }
    bool fits = true;
    const auto deliver = [&](size_t i, const Tensor& value) {
      fits &= spreads[i]->add(kind, value, run.has_overflowed);
    };
    try {
      walk(request_.graph, request_.arguments, wanted, finder_.substitutions(),
           {deliver}, run);
    } catch (const InvalidCall&) {
      return false;
    } catch (const Unsupported&) {
      return false;
    }
    return fits;
  }

  GraphRun noisy_run(Noise::Strength strength) {
    return {request_.conditions, Noise(runs_++, strength)};
  }

  bool any_open(bool (Spread::*test)() const) const {
    return std::ranges::any_of(targets_, [&](const Target& target) {
      return target.is_open && std::invoke(test, *target.spread);
    });
  }

  // Coarse rounding flips the choices that true rounding might. An exact run
  // that follows them then shows what they alone do to the outputs.
  void try_other_sides() {
    for (int64_t i = 0; i < 4 * kCoarseRuns; ++i) {
      // Of the many choices that a kernel flips, these runs may miss a few.
      if (i >= kCoarseRuns && i % 4 == 0 &&
          !any_open(&Spread::has_few_unexplained))
        return;
      GraphRun coarse = noisy_run(Noise::Strength::kCoarse);
      coarse.choices.set_use(Choices::Use::kRecord);
      if (!add_run(coarse, Spread::RunKind::kCoarse)) continue;
      if (coarse.choices.empty()) {
        // A value at the edge of its range overflows in only some runs.
        if (i == 0 ||
            (i < kCoarseRuns && any_open(&Spread::has_unexplained_overflow)))
          continue;
        return;
      }
      GraphRun following{request_.conditions, std::nullopt,
                         std::move(coarse.choices)};
      following.choices.set_use(Choices::Use::kFollow);
      add_run(following, Spread::RunKind::kOtherSide);
    }
  }

  void settle() {
    int64_t lost = 0;
    for (int64_t i = 0; i < kRoundingRuns; ++i) {
      // A review costs nearly as much as a run of a small graph.
      if ((i < 5 || i % 2 == 0) && !review()) return;
      GraphRun run = noisy_run(Noise::Strength::kTrue);
      lost += add_run(run, Spread::RunKind::kRounding) ? 0 : 1;
    }
    if (!review() || request_.effort == Effort::kQuick) return;
    if (2 * lost > kRoundingRuns) {
      throw Unsupported(
          "it differs from its reference, but rounding alone changes the "
          "shapes or indices in that, or takes it out of its domain");
    }
    try_other_sides();
    for (const Target& target : targets_) target.spread->accept_gross_errors();
    if (!review()) return;
    // One value that is far off settles the verdict, but the others still need
    // their whole budgets, or the wrong one might be blamed.
    for (Target& target : targets_)
      target.is_open = target.is_open && !target.spread->is_far_off();
    if (std::ranges::none_of(targets_, &Target::is_open)) return;
    for (int64_t i = 0; i < kHeldOutRuns; ++i) {
      GraphRun run = noisy_run(i == 0 ? Noise::Strength::kUnshifted
                                      : Noise::Strength::kTrue);
      add_run(run, Spread::RunKind::kHeldOut);
    }
    review();
  }

  SimulationRequest request_;
  const std::vector<InnerCall> no_calls_;
  CutFinder finder_;
  std::vector<Target> targets_;
  int64_t runs_ = 0;
  Simulated result_;
};

}  // namespace

Simulated simulate(SimulationRequest request) {
  const MemoryReuse reuse;
  return Simulation(std::move(request)).run();
}

}  // namespace optape
