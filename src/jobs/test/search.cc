#include "jobs/test/search.h"

#include <algorithm>
#include <cmath>

namespace optape {
namespace {

// Predicts the cost of a probe from those with a shorter axis.
class Growth {
 public:
  double expected_at(int64_t size) const {
    return cost_ * std::pow(static_cast<double>(size) / size_, power_);
  }
  void note(int64_t size, double cost) {
    const double ratio = static_cast<double>(size) / size_;
    if (cost_ > 0 && ratio > 1.5) {
      power_ =
          std::clamp(std::log(cost / cost_) / std::log(ratio) + 0.2, 1.0, 2.0);
    }
    size_ = static_cast<double>(size);
    cost_ = cost;
  }
  double last_size() const { return size_; }
  bool is_known() const { return cost_ > 0; }

 private:
  double size_ = 1;
  double cost_ = 0;
  double power_ = 1;
};

class Search {
 public:
  Search(Prober& prober, const InputMaker& maker, const Subject& subject,
         Probe start, SearchOptions::Extent extent)
      : is_brief_(extent != SearchOptions::Extent::kWhole),
        is_few_(extent == SearchOptions::Extent::kFew),
        prober_(prober),
        maker_(maker),
        subject_(subject),
        start_(std::move(start)) {}

  // The kinds take turns, so that a test that runs out of time has tried each.
  void run(uint64_t seed) {
    run_both(prober_, subject_, start_);
    if (!prober_.run(start_).has_passed() &&
        prober_.run(start_).status != ProbeResult::Status::kDropped &&
        prober_.run(start_).result.judgement().method == Method::kNone)
      return;
    if (prober_.run(start_).has_failed()) return;
    if (is_few_) {
      const std::vector<Probe> all = values();
      // Weights that are not as they began and signed data, at old addresses.
      attempt(all[0]
                  .with(all.at(std::min<size_t>(1, all.size() - 1)))
                  .with("call", "second"));
      return;
    }
    const std::vector<std::vector<Probe>> kinds = {conduct(), small_shapes(),
                                                   layouts(), values()};
    for (size_t i = 0;
         i < std::ranges::max(kinds, {}, &std::vector<Probe>::size).size();
         ++i) {
      for (const std::vector<Probe>& kind : kinds) {
        if (i < kind.size()) attempt(kind[i]);
      }
    }
    for (const Axis& axis : prober_.axes) grow(axis);
    combine(seed);
  }

 private:
  // Sizes that are equal in the example may have to stay so for the kernel.
  std::optional<double> attempt(Probe probe) {
    std::optional<double> cost =
        run_both(prober_, subject_, start_.with(probe));
    if (const Probe joint = with_siblings(probe);
        !cost && joint.features != probe.features) {
      probe = joint;
      cost = run_both(prober_, subject_, start_.with(probe));
    }
    const Probe whole = start_.with(probe);
    if (cost && prober_.run(whole.forward()).has_passed() &&
        *cost <= affordable_cost(prober_) / 4 &&
        (subject_.differentiable.empty() || probe.at("gradients") == "none" ||
         prober_.run(whole.with(Probe::kPass, "backward")).has_passed()))
      passed_.push_back(probe);
    return cost;
  }

  Probe with_siblings(Probe probe) const {
    for (const Axis& axis : prober_.axes) {
      for (const Axis& other : prober_.axes) {
        if (other.example == axis.example && !probe.at(axis.key()).empty() &&
            probe.at(other.key()).empty())
          probe = probe.with(other.key(), axis.size_in(probe));
      }
    }
    return probe;
  }

  std::vector<Probe> conduct() const {
    std::vector<Probe> probes = {Probe().with("draw", "other")};
    if (!subject_.example.invocation ||
        find_argument(subject_.example.arguments, kMayWrite) == nullptr)
      return probes;
    probes.push_back(Probe().with("call", "second"));
    const Words& all = subject_.differentiable;
    if (!all.empty()) probes.push_back(Probe().with("gradients", "none"));
    for (size_t i = 0; all.size() > 1 && i < std::min<size_t>(all.size(), 6);
         ++i)
      probes.push_back(Probe().with("gradients", all[i]));
    return probes;
  }

  std::vector<Probe> small_shapes() const {
    std::vector<Probe> probes;
    Probe odd;
    Probe single;
    for (const Axis& axis : prober_.axes) {
      odd = odd.with(axis.key(), axis.base + axis.step);
      single = single.with(axis.key(), axis.step);
    }
    for (const int64_t steps : {7, 1, -1, 2, 0, 17, -2, 3, 13, 31, 33, 16}) {
      for (const Axis& axis : prober_.axes) {
        // -1 and -2 stand for the neighbours of the base.
        const int64_t size = steps >= 0
                                 ? steps * axis.step
                                 : axis.base + (2 * steps + 3) * axis.step;
        if (is_brief_ && steps != 7 && steps != 1) continue;
        if (size >= 0 && size <= 2 * axis.base + axis.step)
          probes.push_back(Probe().with(axis.key(), size));
      }
    }
    probes.insert(probes.end(), {odd, single});
    return probes;
  }

  // Larger sizes, with the other axes small, for as long as they are
  // affordable.
  void grow(const Axis& axis) {
    Probe others;
    for (const Axis& other : prober_.axes) {
      for (const int64_t size :
           {3 * other.step, 2 * other.step, 16 * other.step}) {
        const Probe one = Probe().with(other.key(), size);
        if (&other == &axis || size >= other.base ||
            std::ranges::count(passed_, one.features, &Probe::features) == 0)
          continue;
        others = others.with(one);
        break;
      }
    }
    const int64_t beyond = (axis.example / axis.step + 1) * axis.step;
    std::set<int64_t> sizes = {2 * axis.example + axis.step};
    if (!is_brief_) sizes.insert({beyond, 2 * axis.example});
    for (const int64_t size : {5, 17, 33, 63, 64, 65, 127, 129, 256, 257, 1025,
                               4099, 8192, 16411, 70001}) {
      if (size > axis.base && (!is_brief_ || size == 65 || size == 1025))
        sizes.insert((size + axis.step - 1) / axis.step * axis.step);
    }
    const double example_cost = prober_.run(prober_.example()).cost;
    Growth both;
    Growth forward;
    std::optional<Probe> longest;
    for (const int64_t size : sizes) {
      const double limit = std::max(affordable_cost(prober_),
                                    size == beyond ? 8 * example_cost : 0);
      const bool is_affordable = both.expected_at(size) <= limit;
      // The forward pass alone may be far cheaper, and then goes further.
      if ((!is_affordable &&
           (is_brief_ || forward.expected_at(size) > limit)) ||
          (size > 16411 && !forward.is_known()))
        continue;
      // A kernel that loops in Python is slow in a way that no count shows.
      if (size > std::max<int64_t>(beyond, 1025) && longest &&
          !prober_.is_interpreted() &&
          prober_.seconds_of(start_.with(*longest)) *
                  static_cast<double>(size) / forward.last_size() >
              0.5)
        continue;
      const Probe rest = is_affordable || subject_.differentiable.empty()
                             ? others
                             : others.with("gradients", "none");
      Probe probe = rest.with(axis.key(), size);
      std::optional<double> cost = attempt(probe);
      // Its siblings were made small too, and may have to grow with it.
      for (const Axis& other : prober_.axes) {
        if (other.example == axis.example)
          probe = probe.with(other.key(), size);
      }
      if (!cost) cost = attempt(probe);
      if (!cost) continue;
      const ProbeResult& result = prober_.run(start_.with(probe));
      if (result.has_passed()) longest = probe;
      if (is_affordable) both.note(size, *cost);
      forward.note(size, result.cost > 0 ? result.cost : *cost);
    }
    if (longest && !is_brief_)
      vary_values(*longest, {"masked", "ignored", "mean:-12"});
  }

  std::vector<Probe> layouts() const {
    std::vector<Probe> probes;
    for (const Input& input : maker_.inputs()) {
      const TensorValue& tensor = input.example;
      if (input.is_weight || element_count(tensor.shape) < 2 ||
          maker_.pins().holds(input.name, "layout"))
        continue;
      const bool may_repeat =
          !input.is_written && !input.segmented && tensor.shape.size() > 1 &&
          !(input.facts.index && input.facts.index->must_be_distinct);
      for (const std::string& layout :
           layouts_for_rank(std::ssize(tensor.shape))) {
        if (layout != "scalar" && (layout != "expanded" || may_repeat) &&
            (layout != "contiguous" ||
             tensor.strides != row_major_strides(tensor.shape)))
          probes.push_back(Probe().with(input.name + ".layout", layout));
      }
    }
    if (subject_.differentiable.empty() ||
        maker_.pins().holds(Probe::kUpstream, "layout"))
      return probes;
    int64_t rank = 0;
    for (const Argument& output :
         prober_.try_again(start_).second.execution.outcome.outputs())
      rank = std::max(rank, elements_of(output.value).rank());
    for (const std::string& layout : layouts_for_rank(rank)) {
      const bool repeats = layout == "expanded" || layout == "scalar";
      if (layout != "contiguous" &&
          !(repeats && contains(subject_.may_write, Probe::kUpstream)))
        probes.push_back(
            Probe()
                .with(Probe::kPass, "backward")
                .with(std::string(Probe::kUpstream) + ".layout", layout));
    }
    return probes;
  }

  // For data, as opposed to weights. The first few are also tried on each
  // alone.
  Words recipes_for(const Input& input) const {
    const ReferenceFacts& facts = maker_.facts();
    const DType dtype =
        find_dtype(start_.at("dtype"))
            .value_or(maker_.main_dtype().value_or(DType::kF32));
    const bool is_f16 = dtype == DType::kF16 || size_of(dtype) == 1;
    const double scale = input.profile.scale();
    const auto scaled = [&](double deviation) {
      return fmt::format(
          "scaled:{:.2g}",
          is_f16 ? std::clamp(deviation, 2e-4, 300.0) : deviation);
    };
    // As far from zero as the type can still tell the values apart.
    const int mean = size_of(dtype) >= 4 ? 1000 : is_f16 ? 100 : 16;
    const double eps = facts.epsilons.empty() ? 1e-6 : *facts.epsilons.rbegin();
    const double overflowing = facts.largest_exponent > 0
                                   ? std::max(200 / facts.largest_exponent, 4.0)
                                   : 300;
    return {"signed",
            scaled(std::sqrt(eps)),
            scaled(std::min(overflowing, 1e4) * scale),
            "zeros",
            fmt::format("mean:{}", mean),
            "negative",
            fmt::format("mean:{}", -mean),
            "positive",
            "ties",
            "outliers",
            scaled(10 * scale),
            scaled(300 * scale),
            scaled(std::max(eps / 8, 1e-15)),
            "mean:-12"};
  }

  std::vector<Probe> values() const {
    constexpr size_t kAlone = 6;
    std::vector<Probe> together;
    std::vector<Probe> alone;
    Probe disturbed;
    size_t count = 0;
    for (const Input& input : maker_.inputs()) {
      const auto add = [&](const std::string& recipe) {
        alone.push_back(Probe().with(input.name + ".values", recipe));
      };
      if (maker_.pins().holds(input.name, "values") ||
          element_count(input.example.shape) < 2)
        continue;
      if (input.kind == Input::Kind::kIndices && input.facts.index) {
        add("ends");
        if (!input.facts.index->must_be_distinct) add("repeated");
        if (!input.facts.ignored.empty()) add("ignored");
      }
      for (const std::string& recipe :
           input.quantised ? input.quantised->recipes() : Words())
        add(recipe);
      if (input.kind == Input::Kind::kOffsets) add("uneven");
      if (input.kind == Input::Kind::kOther) add("similar");
      if (input.kind == Input::Kind::kOther &&
          holds_counts(input.example.dtype) && !input.facts.ignored.empty())
        add("ignored");
      if (input.kind != Input::Kind::kReal) continue;
      if (input.is_weight || input.profile.lowest() == input.profile.highest())
        disturbed = disturbed.with(input.name + ".values", "signed");
      if (input.is_weight) continue;
      if (input.facts.may_be_masked && std::isinf(input.profile.least_allowed))
        add("masked");
      if (!input.facts.thresholds.empty()) add("thresholds");
      const Words recipes = recipes_for(input);
      together.resize(recipes.size());
      for (size_t i = 0; i < recipes.size(); ++i) {
        together[i] = together[i].with(input.name + ".values", recipes[i]);
        if (!is_brief_ && (count == 0 || (i < kAlone && count < 5)))
          add(recipes[i]);
      }
      ++count;
    }
    if (is_brief_) together.resize(std::min<size_t>(together.size(), 7));
    together.insert(together.begin(), disturbed);
    together.insert(together.end(), alone.begin(), alone.end());
    return together;
  }

  // Tries these sizes with each of these recipes that passed on one input.
  void vary_values(const Probe& sizes, const Words& recipes) {
    for (const Probe& probe : passed_) {
      const auto is_chosen = [&](const std::string& recipe) {
        return probe.text().find(".values=" + recipe) != std::string::npos;
      };
      if (probe.features.size() == 2 && std::ranges::any_of(recipes, is_chosen))
        run_both(prober_, subject_, start_.with(sizes).with(probe));
    }
  }

  // Some bugs need two things at once, such as negative values in a partial
  // block.
  void combine(uint64_t seed) {
    const int combinations = is_brief_ ? 3 : 24;
    std::vector<Probe> shapes;
    std::vector<Probe> others;
    for (const Probe& probe : passed_) {
      const std::string text = probe.text();
      if (text.find("=0") != std::string::npos &&
          text.find(".shape") != std::string::npos)
        continue;
      (text.find(".shape[") != std::string::npos ? shapes : others)
          .push_back(probe);
    }
    Probe odd;
    for (const Axis& axis : prober_.axes)
      odd = odd.with(axis.key(), axis.base + axis.step);
    vary_values(odd, is_brief_ ? Words{"negative"}
                               : Words{"mean", "negative", "positive", "masked",
                                       "ignored"});
    Generator random{seed};
    const auto pick = [&](const std::vector<Probe>& all) {
      return all.empty() ? Probe() : all[random.below(std::ssize(all))];
    };
    for (int i = 0; i < combinations; ++i) {
      Probe probe = start_.with(pick(shapes)).with(pick(others));
      // Two extremes of values make a test of rounding, and no longer of the
      // kernel.
      const Probe third = pick(others);
      if (third.text().find(".values") == std::string::npos)
        probe = probe.with(third);
      run_both(prober_, subject_, probe);
    }
  }

  bool is_brief_;
  bool is_few_;
  Prober& prober_;
  const InputMaker& maker_;
  const Subject& subject_;
  Probe start_;
  std::vector<Probe> passed_;
};

}  // namespace

void search(Prober& prober, const InputMaker& maker, const Subject& subject,
            const SearchOptions& options) {
  if (prober.run(prober.example()).way == Trial::Way::kException) return;
  Search(prober, maker, subject, {}, options.extent).run(options.seed);
  for (const std::string& dtype : options.dtypes) {
    if (find_dtype(dtype) != maker.main_dtype())
      Search(prober, maker, subject, Probe().with("dtype", dtype),
             options.extent)
          .run(options.seed);
  }
  if (options.tries_huge)
    run_both(prober, subject, Probe().with("size", "huge"));
}

}  // namespace optape
