// Goes through two processes in step, and decides what each link means.

#include <algorithm>
#include <map>
#include <set>

#include "jobs/diff/diff.h"
#include "jobs/diff/lineage.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

using Kind = Difference::Kind;

Verdict verdict_of(const std::optional<CallResult>& call) {
  return call && call->recorded ? call->recorded->verdict : Verdict::kPass;
}

std::string distance_text(const Compared& compared) {
  if (!compared.change.empty()) return "is " + compared.change;
  const Distance& distance = compared.distance.value();
  return fmt::format("differs in {}, by up to {:.3g} ({:.2g} of its norm)",
                     counted(distance.differing, "element"), distance.largest,
                     distance.relative);
}

class Walk {
 public:
  Walk(const Outline& a, const Outline& b, Diff& diff)
      : outlines_{&a, &b}, diff_(diff) {
    for (size_t i = 0; i < diff.modules.size(); ++i)
      modules_[diff.modules[i]] = i;
  }

  const Entry* entry(const Link& link, size_t side) const {
    const int64_t place = side == 0 ? link.a : link.b;
    return place < 0 ? nullptr : &outlines_.at(side)->entries[place];
  }

  bool is_settled_by_hash(const Link& link) const {
    return link.kind == Link::Kind::kPair && entry(link, 0)->whole != 0 &&
           entry(link, 0)->whole == entry(link, 1)->whole;
  }

  // `seen` is null for a link that hashes settle.
  void take(const Link& link, const Examination* seen) {
    if (link.kind == Link::Kind::kGap) return close_gap(*seen);
    diff_.moments = std::max(diff_.moments, ++moment_);
    // An input's buffer is never among those that the call itself renews.
    for (const size_t side : {0, 1}) {
      if (const Entry* own = entry(link, side))
        lineage_.forget(side, own->renewed);
    }
    if (seen == nullptr) {
      ++diff_.identical;
      return;
    }
    const size_t side = link.a >= 0 ? 0 : 1;
    const bool is_copy = entry(link, side)->is_copy;
    const double inherited = lineage_.inherited_by(*seen);
    if (link.kind == Link::Kind::kPair)
      take_pair(*seen);
    else
      take_alone(*seen, side, is_copy, inherited);
    lineage_.add_outputs(*seen, inherited, is_copy);
  }

 private:
  // Calls that only one run made, since the last pair.
  struct Gap {
    std::array<int64_t, 2> counts = {};
    std::array<std::optional<CallResult>, 2> firsts;
    std::vector<Compared> outputs;
    double inherited = 0;
    double unit = 0;
  };

  Difference& add(Kind kind, std::string reason, const Examination& seen,
                  bool do_inputs_agree) {
    has_parted_ = true;
    return diff_.differences.emplace_back(Difference{
        kind, std::move(reason), seen.calls, {}, do_inputs_agree, moment_});
  }

  // Each may have its own data, which must not excuse what else differs.
  bool is_between_ranks() const { return diff_.rank_count > 0; }

  // Whether other calls end in the same result.
  bool ends_alike(double distance, double inherited, double unit) const {
    return distance <=
           rounding_allowance(is_between_ranks() ? 0 : inherited, unit);
  }

  // How many elements of the first output turn non-finite on one side. Ranks
  // have masks of their own, so between them only the first NaN counts.
  int64_t new_non_finite(const Examination& seen) {
    const Distance& distance = seen.outputs[0].distance.value();
    if (is_between_ranks())
      return distance.one_sided_nans > 0 && !std::exchange(has_seen_nan_, true)
                 ? distance.one_sided_nans
                 : 0;
    const bool was_finite =
        std::ranges::none_of(seen.inputs, [](const Compared& input) {
          return input.distance && input.distance->unequal_non_finite > 0;
        });
    return was_finite ? distance.unequal_non_finite : 0;
  }

  // False if neither side has a verdict that says anything.
  bool report_verdicts(const Examination& seen, bool do_inputs_agree) {
    const std::array verdicts = {verdict_of(seen.calls[0]),
                                 verdict_of(seen.calls[1])};
    const Verdict worst = std::max(verdicts[0], verdicts[1]);
    if (worst < Verdict::kIncomplete) return false;
    const std::array is_wrong = {verdicts[0] == worst, verdicts[1] == worst};
    const std::string side = is_wrong[0] == is_wrong[1] ? "both sides"
                             : is_wrong[0]              ? "A"
                                                        : "B";
    if (worst == Verdict::kFail)
      add(Kind::kWrongKernel, "the kernel is wrong in " + side, seen,
          do_inputs_agree)
          .is_wrong = is_wrong;
    else
      add(Kind::kIncomplete, "the call cannot be compared in " + side, seen,
          false)
          .is_wrong = is_wrong;
    return true;
  }

  // Whether there were any.
  bool report_changed_inputs(const Examination& seen) {
    bool has_changed = false;
    for (const Compared& input : seen.inputs) {
      if (lineage_.explains(input, seen.unit) ||
          (!input.is_tensor && seen.has_identical_outputs()))
        continue;
      has_changed = true;
      const std::string text =
          fmt::format("`{}` {}", input.name, distance_text(input));
      if (input.is_tensor) {
        add(Kind::kChangedInput,
            "other weights or data: " + text +
                ", which no earlier call explains",
            seen, false);
        lineage_.accept(input);
      } else if (changed_arguments_.emplace(seen.calls[0]->op, text).second) {
        add(Kind::kChangedArgument, text, seen, false);
      }
    }
    return has_changed;
  }

  void take_pair(const Examination& seen) {
    const bool is_identical =
        seen.has_identical_inputs() && seen.has_identical_outputs();
    const bool has_changed_input = report_changed_inputs(seen);
    const bool do_inputs_agree =
        seen.has_identical_inputs() ||
        (!diff_.is_exact && !has_changed_input && !has_parted_);
    const auto output = std::ranges::find_if(
        seen.outputs,
        [](const Compared& one) { return one.distance.has_value(); });
    if (output != seen.outputs.end()) add_drift(seen, *output->distance);
    if (report_verdicts(seen, do_inputs_agree)) return;
    const Verdict worst =
        std::max(verdict_of(seen.calls[0]), verdict_of(seen.calls[1]));
    if (output == seen.outputs.end()) {
      ++diff_.unchecked;
    } else if (is_identical) {
      ++diff_.identical;
    } else if ((has_changed_input && !is_between_ranks()) ||
               !report_outputs(seen, worst, do_inputs_agree)) {
      ++(worst == Verdict::kPass      ? diff_.rounded
         : worst == Verdict::kSuspect ? diff_.suspect
                                      : diff_.unchecked);
    }
  }

  // Whether the outputs lie further apart than the inputs explain.
  bool report_outputs(const Examination& seen, Verdict worst,
                      bool do_inputs_agree) {
    const double inherited = seen.input_distance();
    for (const Compared& output : seen.outputs) {
      if (!output.distance || output.distance->is_identical) continue;
      const std::string text =
          fmt::format("`{}` {}", output.name, distance_text(output));
      const double distance = output.distance->relative;
      const int64_t non_finite =
          &output == seen.outputs.data() ? new_non_finite(seen) : 0;
      if (!seen.substitute.empty() &&
          (worst == Verdict::kPass ||
           family_of(seen.calls[0]->op) != family_of(seen.calls[1]->op)) &&
          !ends_alike(distance, inherited, seen.unit)) {
        add(Kind::kChangedOperator,
            fmt::format("B {} in its place, and {}", seen.substitute, text),
            seen, do_inputs_agree);
      } else if (worst != Verdict::kPass &&
                 distance > rounding_allowance(8 * inherited, seen.unit)) {
        Difference& found =
            add(Kind::kUnexplained, text + ", which is more than rounding",
                seen, do_inputs_agree);
        for (const size_t side : {0, 1})
          found.is_wrong.at(side) =
              verdict_of(seen.calls.at(1 - side)) == Verdict::kPass;
      } else if (non_finite > 0) {
        add(Kind::kNonFinite,
            fmt::format("`{}` is NaN or infinite on one side only, in {}",
                        output.name, counted(non_finite, "element")),
            seen, do_inputs_agree);
      } else if (diff_.is_exact && (do_inputs_agree || !has_parted_)) {
        add(Kind::kRounding, text, seen, do_inputs_agree);
      } else {
        continue;
      }
      return true;
    }
    if (!diff_.is_exact || has_parted_) return false;
    add(Kind::kRounding, "the inputs differ by rounding", seen, false);
    return true;
  }

  void take_alone(const Examination& seen, size_t side, bool is_copy,
                  double inherited) {
    ++diff_.unpaired.at(side);
    if (report_verdicts(seen, !has_parted_))
      std::ranges::for_each(seen.outputs,
                            [&](const Compared& output) { taint(output); });
    if (is_copy) return;
    if (gap_.counts.at(side)++ == 0) gap_.firsts.at(side) = seen.calls.at(side);
    std::ranges::copy(seen.outputs, std::back_inserter(gap_.outputs));
    gap_.inherited = std::max(gap_.inherited, inherited);
    gap_.unit = std::max(gap_.unit, seen.unit);
  }

  void taint(Compared output) {
    output.distance.emplace().relative = 1;
    lineage_.accept(output);
  }

  // A device may spell one result with other calls.
  void close_gap(const Examination& seen) {
    const Gap gap = std::exchange(gap_, {});
    const std::optional<Distance> distance =
        seen.outputs.empty() ? std::nullopt : seen.outputs[0].distance;
    if (distance) add_drift(seen, *distance);
    if (distance && (diff_.is_exact ? distance->is_identical
                                    : ends_alike(distance->relative,
                                                 gap.inherited, gap.unit)))
      return lineage_.add_outputs(seen, gap.inherited, false);
    for (const Compared& output : gap.outputs) taint(output);
    const size_t side = gap.counts[0] > 0 ? 0 : 1;
    add(Kind::kControlFlow,
        gap.counts.at(1 - side) == 0
            ? fmt::format("from here, only {} makes {}", "AB"[side],
                          counted(gap.counts.at(side), "call"))
            : fmt::format(
                  "from here, A makes {} where B makes {}, starting with {}",
                  counted(gap.counts[0], "call"), gap.counts[1],
                  gap.firsts[1]->op),
        seen, false)
        .calls = gap.firsts;
  }

  void add_drift(const Examination& seen, const Distance& distance) {
    if (distance.relative == 0) return;
    const std::string& module = seen.calls[0]->origin.site.module;
    const auto [entry, is_new] =
        modules_.try_emplace(module, diff_.modules.size());
    if (is_new) diff_.modules.push_back(module);
    diff_.drifts.push_back({moment_, distance.relative, entry->second});
  }

  std::array<const Outline*, 2> outlines_;
  Diff& diff_;
  Lineage lineage_;
  Gap gap_;
  int64_t moment_ = 0;
  bool has_parted_ = false;
  bool has_seen_nan_ = false;
  std::map<std::string, size_t> modules_;
  std::set<std::pair<std::string, std::string>> changed_arguments_;
};

}  // namespace

void compare_processes(const Outline& a, const Outline& b, Verifier& verifier,
                       const Progress& progress, Diff& diff) {
  const std::vector<Link> links = align(a, b);
  Walk walk(a, b, diff);
  Ruler ruler;
  for (size_t first = 0, end = 0; first < links.size(); first = end) {
    std::vector<size_t> open;
    for (int64_t elements = 0;
         end < links.size() && open.size() < kCallsPerBatch; ++end) {
      if (walk.is_settled_by_hash(links[end])) continue;
      elements +=
          2 * walk.entry(links[end], links[end].a >= 0 ? 0 : 1)->elements;
      if (elements > kElementsPerBatch && !open.empty()) break;
      open.push_back(end);
    }
    std::vector<Examination> seen(open.size());
    parallel_for(std::ssize(open), 1, [&](int64_t i, int64_t /*end*/) {
      seen[i] = examine(links[open[i]], {&a, &b}, verifier, ruler);
    });
    for (size_t i = first, next = 0; i < end; ++i)
      walk.take(links[i], next < open.size() && open[next] == i ? &seen[next++]
                                                                : nullptr);
    if (progress) progress(static_cast<int64_t>(end), std::ssize(links));
  }
}

}  // namespace optape
