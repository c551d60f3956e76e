#include "jobs/test/findings.h"

#include <algorithm>

namespace optape {
namespace {

using Need = Bug::Need;

constexpr size_t kMostFindings = 6;

// Recipes of values that one bug is likely to show on share a letter.
std::string families_of(const std::string& recipe) {
  const auto [kind, amount] = split_once(recipe, ':');
  const double number = parse_real(amount).value_or(0);
  if (kind == "scaled") return number < 0.1 ? "t" : "l";
  if (kind == "mean") return number < 0 ? "ln" : "lp";
  const std::map<std::string, std::string> families = {
      {"signed", "tlnpzem"}, {"outliers", "l"}, {"negative", "n"},
      {"positive", "p"},     {"zeros", "tze"},  {"ties", "e"},
      {"thresholds", "lez"}, {"masked", "m"},   {"repeated", "r"},
      {"ends", "r"},         {"ignored", "i"},  {"uneven", "u"},
      {"similar", "u"},      {"codes", "uc"},   {"extremes", "c"},
      {"varied", "u"},       {"tiny", "t"},     {"huge", "l"}};
  return families.contains(kind) ? families.at(kind) : "";
}

bool is_alike(const std::string& key, const std::string& one,
              const std::string& other) {
  if (key.ends_with(".layout")) return (one == "offset") == (other == "offset");
  if (key.ends_with(".values"))
    return families_of(one).find_first_of(families_of(other)) !=
           std::string::npos;
  return one == other;
}

// Other sizes bring other values too, so a bug of values is looked for first.
int rank_of(const Probe& probe) {
  const std::string text = probe.text();
  int rank = 0;
  for (const char* sign :
       {"call=", "=signed", ".values=", "draw=", ".layout="}) {
    if (text.find(sign) != std::string::npos) break;
    ++rank;
  }
  return rank;
}

class BugFinder {
 public:
  BugFinder(Prober& prober, Subject& subject, const InputMaker& maker)
      : prober_(prober), subject_(subject), maker_(maker) {}

  std::vector<Bug> find() {
    std::vector<const ProbeResult*> failures;
    for (const ProbeResult& result : prober_.results()) {
      if (result.has_failed()) failures.push_back(&result);
    }
    // The plainest come first, since they explain the others.
    std::ranges::stable_sort(failures, {}, [&](const ProbeResult* one) {
      return std::tuple(one->result.judgement().verdict == Verdict::kSuspect,
                        !one->probe.at("dtype").empty(),
                        keys_of(one->probe).size(), rank_of(one->probe));
    });
    for (const ProbeResult* failure : failures) {
      if (assign(*failure) || findings_.size() >= kMostFindings) continue;
      const ProbeResult& plain = simplified(*failure);
      if (!assign(plain)) add(plain);
    }
    for (Bug& finding : findings_) shrink(finding);
    return std::move(findings_);
  }

 private:
  const Axis* axis_of(const std::string& key) const {
    const auto found = std::ranges::find(prober_.axes, key, &Axis::key);
    return found == prober_.axes.end() ? nullptr : &*found;
  }

  // The features in which a probe differs from the base.
  Words keys_of(const Probe& probe) const {
    Words keys;
    const Probe base = prober_.in_full({});
    for (const auto& [key, value] : probe.features) {
      if (key != Probe::kPass && value != base.at(key)) keys.push_back(key);
    }
    return keys;
  }

  bool fails_like(const Probe& probe, const ProbeResult& failure) {
    const ProbeResult& result = prober_.run(probe);
    return result.has_failed() && result.symptom == failure.symptom;
  }

  const ProbeResult& simplified(const ProbeResult& failure) {
    Probe probe = failure.probe;
    for (const std::string& key : keys_of(probe)) {
      if (fails_like(probe.without(key), failure)) probe = probe.without(key);
    }
    // Sizes that must be equal can only go back together.
    Probe plain = probe;
    std::erase_if(plain.features, [](const auto& feature) {
      return is_size_key(feature.first);
    });
    return prober_.run(fails_like(plain, failure) ? plain : probe);
  }

  bool is_met(const Need& need, const Probe& probe) const {
    return std::ranges::any_of(need.keys, [&](const std::string& key) {
      if (const Axis* axis = axis_of(key))
        return need.differs_from.empty()
                   ? need.rule.holds(axis->size_in(probe))
                   : probe.at(key) != probe.at(need.differs_from);
      const Input* input = key.ends_with(".values")
                               ? maker_.find(split_key(key).first)
                               : nullptr;
      const bool is_redrawn =
          input != nullptr &&
          contains({"repeated", "uneven", "similar", "signed"},
                   need.values[0]) &&
          !probe.at("draw").empty();
      if (key == "draw" || is_redrawn ||
          (input != nullptr && need.values[0] != "ignored" &&
           maker_.is_forced(*input, prober_.axes, probe)))
        return true;
      return !probe.at(key).empty() &&
             is_alike(key, need.values[0], probe.at(key));
    });
  }

  // Counts a failure toward the first bug that explains it.
  bool assign(const ProbeResult& failure) {
    const Probe& probe = failure.probe;
    const Words keys = keys_of(probe);
    for (Bug& finding : findings_) {
      const ProbeResult& known = *finding.smallest;
      if (known.probe.is_backward() != probe.is_backward()) continue;
      const bool is_single = keys.size() == 1 && finding.needs.size() == 1;
      // A kernel that ignores strides does so for each of its inputs.
      if (is_single && is_input_layout(keys[0]) &&
          is_input_layout(finding.needs[0].keys[0]) &&
          is_alike(keys[0], finding.needs[0].values[0], probe.at(keys[0])) &&
          !contains(finding.needs[0].keys, keys[0]))
        finding.needs[0].keys.push_back(keys[0]);
      const bool is_later_call =
          finding.needs_earlier_calls || known.probe.at("call") == "second";
      const bool is_explained =
          is_later_call ||
          std::ranges::all_of(finding.needs, [&](const Need& need) {
            return is_met(need, probe);
          });
      if (!is_explained) continue;
      if (is_single && contains(finding.needs[0].keys, keys[0]) &&
          !contains(finding.needs[0].values, probe.at(keys[0])))
        finding.needs[0].values.push_back(probe.at(keys[0]));
      ++finding.probes;
      return true;
    }
    return false;
  }

  static bool is_input_layout(const std::string& key) {
    return key.ends_with(".layout") && !key.starts_with(Probe::kUpstream);
  }

  void add(const ProbeResult& failure) {
    Bug finding{&failure};
    // A kernel that keeps its results fails on any new values, but not at
    // first.
    if (!failure.is_fatal() && !keys_of(failure.probe).empty() &&
        failure.probe.at("call").empty() &&
        prober_
            .run(Probe()
                     .with("draw", "other")
                     .with(Probe::kPass, failure.probe.at(Probe::kPass)))
            .has_failed()) {
      subject_.restart_kernel();
      finding.needs_earlier_calls =
          !prober_.try_again(failure.probe).second.has_failed();
    }
    for (const std::string& key :
         finding.needs_earlier_calls ? Words() : keys_of(failure.probe)) {
      Need& need =
          finding.needs.emplace_back(Need{{key}, {failure.probe.at(key)}});
      if (const Axis* axis = axis_of(key)) learn_sizes(*axis, failure, need);
    }
    const std::string upstream = std::string(Probe::kUpstream) + ".values";
    finding.spares_ones =
        failure.probe.is_backward() && finding.needs.empty() &&
        prober_.run(failure.probe.with(upstream, "ones")).has_passed();
    findings_.push_back(std::move(finding));
  }

  void learn_sizes(const Axis& axis, const ProbeResult& failure, Need& need) {
    const std::string key = axis.key();
    const int64_t failing = axis.size_in(failure.probe);
    for (const Axis& other : prober_.axes) {
      if (other.example == axis.example &&
          other.size_in(failure.probe) == other.base && failing > 0 &&
          prober_.run(failure.probe.with(other.key(), failing)).has_passed())
        need.differs_from = other.key();
    }
    std::map<int64_t, bool> fails = {{failing, true}};
    const auto observe = [&](int64_t size) {
      const ProbeResult& result = prober_.run(failure.probe.with(key, size));
      if (result.has_failed() || result.has_passed())
        fails[size] = result.has_failed();
      return result.has_failed();
    };
    observe(axis.base);
    if (!need.differs_from.empty() || failing == 0) {
      need.rule = SizeRule::infer(failing, fails);
      return;
    }
    // Each size costs at most a few times what the failing one did, or is
    // cheap.
    const double scale =
        std::clamp(400 / std::max(failure.cost, 1e-3), 2.0, 1e3);
    const auto most =
        std::min(static_cast<int64_t>(scale * static_cast<double>(failing)),
                 std::max<int64_t>(2 * failing, 3072));
    for (int64_t power = 1; power <= most; power *= 2) {
      for (const int64_t size : {power, power + 1, power + power / 2}) {
        if (size <= most && size % axis.step == 0) observe(size);
      }
    }
    // Halving the gaps at both ends makes the limits exact.
    for (int round = 0; round < 20 && !failure.is_fatal(); ++round) {
      need.rule = SizeRule::infer(failing, fails);
      const SizeRule& rule = need.rule;
      int64_t first = failing;
      int64_t last = failing;
      for (const auto& [size, has_failed] : fails) {
        if (has_failed && rule.holds(size))
          std::tie(first, last) =
              std::pair(std::min(first, size), std::max(last, size));
      }
      const size_t known = fails.size();
      if (rule.least > 1 && rule.least < first)
        observe((rule.least + first) / 2 / axis.step * axis.step);
      if (rule.most < INT64_MAX && rule.most > last)
        observe((last + rule.most + 1) / 2 / axis.step * axis.step);
      if (fails.size() == known) break;
    }
    need.rule = SizeRule::infer(failing, fails);
  }

  // A smaller probe shows the same bug only if it passes without the trigger.
  // Otherwise its size has brought out another.
  bool is_same_bug(const Bug& finding, const Probe& probe) {
    if (!std::ranges::all_of(
            finding.needs,
            [&](const Need& need) { return is_met(need, probe); }) ||
        !fails_like(probe, *finding.smallest))
      return false;
    Probe control = probe;
    for (const Need& need : finding.needs) {
      for (const std::string& key : need.keys) control = control.without(key);
    }
    return finding.needs.empty() || !prober_.run(control).has_failed();
  }

  void shrink(Bug& finding) {
    if (finding.needs_earlier_calls ||
        finding.smallest->way == Trial::Way::kHang ||
        finding.smallest->way == Trial::Way::kException ||
        !finding.smallest->probe.at("size").empty())
      return;
    for (const Axis& axis : prober_.axes) {
      std::set<int64_t> sizes;
      for (const int64_t steps : {1, 2, 3, 4, 8, 16, 32, 64})
        sizes.insert(steps * axis.step);
      for (const Need& need : finding.needs) {
        if (need.keys[0] == axis.key())
          sizes.insert({need.rule.least, need.rule.least + 1});
      }
      for (const int64_t size : sizes) {
        Probe probe = finding.smallest->probe;
        if (size >= axis.size_in(probe)) break;
        if (size % axis.step != 0) continue;
        Probe joint = probe;
        for (const Axis& other : prober_.axes) {
          if (other.example == axis.example &&
              other.size_in(probe) == axis.size_in(probe))
            joint = joint.with(other.key(), size);
        }
        probe = probe.with(axis.key(), size);
        const bool is_joint = is_same_bug(finding, joint);
        if (!is_joint && !is_same_bug(finding, probe)) continue;
        finding.smallest = &prober_.run(is_joint ? joint : probe);
        break;
      }
    }
  }

  Prober& prober_;
  Subject& subject_;
  const InputMaker& maker_;
  std::vector<Bug> findings_;
};

}  // namespace

std::vector<Bug> find_bugs(Prober& prober, Subject& subject,
                           const InputMaker& maker) {
  std::vector<Bug> findings = BugFinder(prober, subject, maker).find();
  for (Bug& finding : findings) finding.trigger = trigger_of(finding, maker);
  return findings;
}

}  // namespace optape
