// Goes through two processes in step, and decides what each link means.

#include <algorithm>
#include <set>

#include "jobs/diff/diff.h"
#include "jobs/diff/lineage.h"
#include "jobs/diff/rewrite_findings.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

using Kind = Difference::Kind;

Verdict verdict_of(const std::optional<CallResult>& call) {
  return call && call->recorded ? call->recorded->verdict : Verdict::kPass;
}

std::string distance_text(const Compared& compared) {
  if (!compared.change.empty()) return "is " + compared.change;
  return describe(compared.distance.value());
}

class Walk {
 public:
  Walk(const Plan& plan, Diff& diff)
      : plan_(plan), diff_(diff), findings_(plan, diff) {
    for (const size_t side : {0, 1})
      is_compared_.at(side).resize(plan.outlines.at(side)->entries.size());
  }

  const Entry* entry(const Link& link, size_t side) const {
    const int64_t place = link.place(side);
    return place == kNothing ? nullptr
                             : &plan_.outlines.at(side)->entries[place];
  }

  // How many elements examining it reads, or nothing if it needs none of that.
  std::optional<int64_t> cost_of(const Link& link) const {
    if (link.kind == Link::Kind::kGap || link.kind == Link::Kind::kRepeated)
      return std::nullopt;
    if (link.kind == Link::Kind::kJunction) {
      int64_t elements = 0;
      for (const int64_t place :
           plan_.junctions[link.a].behind.at(plan_.reference))
        elements += plan_.outlines.at(plan_.reference)->entries[place].elements;
      return elements;
    }
    const Entry& own = *entry(link, link.first_side());
    if (link.kind == Link::Kind::kPair && own.whole != 0 &&
        own.whole == entry(link, 1)->whole)
      return std::nullopt;
    return 2 * own.elements;
  }

  // `seen` is null for a link that needs no examining.
  void take(const Link& link, const Examination* seen) {
    if (link.kind == Link::Kind::kGap) {
      has_parted_ |= findings_.add_gap(link.a, "", moment_);
      return;
    }
    if (link.kind == Link::Kind::kJunction)
      return take_junction(plan_.junctions[link.a], *seen->meeting);
    diff_.moments = std::max(diff_.moments, ++moment_);
    const int64_t unchecked = diff_.unchecked;
    // An input's buffer is never among those that the call itself renews.
    for (const size_t side : {0, 1}) {
      if (const Entry* own = entry(link, side))
        lineage_.forget(side, own->renewed);
    }
    if (seen == nullptr)
      diff_.identical += link.a != kNothing ? 1 : 0;
    else if (link.kind == Link::Kind::kAlone)
      return take_alone(*seen, link);
    else
      take_pair(*seen, entry(link, 0)->is_copy);
    for (const size_t side : {0, 1}) {
      if (link.place(side) != kNothing)
        is_compared_.at(side)[link.place(side)] = diff_.unchecked == unchecked;
    }
  }

  void finish() {
    for (const size_t side : {0, 1}) {
      const std::vector<Entry>& entries = plan_.outlines.at(side)->entries;
      const double rows =
          plan_.pairs_rows
              ? static_cast<double>(plan_.shared_tokens) /
                    static_cast<double>(plan_.token_counts.at(side))
              : 1;
      for (size_t i = 0; i < entries.size(); ++i) {
        if (entries[i].is_envelope || entries[i].is_copy) continue;
        diff_.work.at(side) += entries[i].work;
        if (is_compared_.at(side)[i])
          diff_.compared_work.at(side) +=
              entries[i].work * (entries[i].module != 0 ? rows : 1);
      }
    }
    const size_t judged = 1 - plan_.reference;
    if (plan_.pairs_rows)
      diff_.unpaired.at(judged) +=
          std::ssize(is_compared_.at(judged)) -
          std::ranges::count_if(plan_.links, [&](const Link& link) {
            return link.kind == Link::Kind::kRepeated &&
                   link.place(judged) != kNothing;
          });
    findings_.finish();
  }

 private:
  Difference& add(Kind kind, std::string reason, const Examination& seen,
                  bool do_inputs_agree) {
    has_parted_ = true;
    return diff_.differences.emplace_back(Difference{
        kind, std::move(reason), seen.calls, {}, do_inputs_agree, moment_});
  }

  // Each may have its own data, which must not excuse what else differs.
  bool is_between_ranks() const { return diff_.rank_count > 0; }

  // Whether a pair's outputs differ by more than rounding. Where neither call
  // has a formula, that is guessed from how far their inputs lie apart.
  static bool exceeds_rounding(const Examination& seen, double distance,
                               double inherited) {
    if (seen.meeting && seen.meeting->finding != Meeting::Finding::kNoReference)
      return seen.meeting->finding == Meeting::Finding::kDisagrees;
    return !seen.is_collective &&
           distance > rounding_allowance(inherited, seen.unit);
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

  void take_pair(const Examination& seen, bool is_copy) {
    const double inherited = lineage_.inherited_by(seen);
    judge_pair(seen);
    lineage_.add_outputs(seen, inherited, is_copy);
  }

  void judge_pair(const Examination& seen) {
    const bool is_identical =
        seen.has_identical_inputs() && seen.has_identical_outputs();
    const bool has_changed_input = report_changed_inputs(seen);
    const bool do_inputs_agree =
        seen.has_identical_inputs() ||
        (!diff_.is_exact && !has_changed_input && !has_parted_);
    const auto output = std::ranges::find_if(
        seen.outputs,
        [](const Compared& one) { return one.distance.has_value(); });
    if (output != seen.outputs.end())
      findings_.add_drift(seen.calls[0]->origin.site.module,
                          output->distance->relative, moment_);
    if (report_verdicts(seen, do_inputs_agree)) return;
    const Verdict worst =
        std::max(verdict_of(seen.calls[0]), verdict_of(seen.calls[1]));
    if (output == seen.outputs.end()) {
      ++diff_.unchecked;
    } else if (is_identical) {
      ++diff_.identical;
    } else if ((has_changed_input && !is_between_ranks()) ||
               !report_outputs(seen, worst, do_inputs_agree)) {
      ++(worst == Verdict::kPass ||
                 (seen.meeting &&
                  seen.meeting->finding == Meeting::Finding::kAgrees)
             ? diff_.rounded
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
          exceeds_rounding(seen, distance,
                           is_between_ranks() ? 0 : inherited)) {
        add(Kind::kChangedOperator,
            fmt::format("B {} in its place, and {}", seen.substitute, text),
            seen, do_inputs_agree);
      } else if (worst != Verdict::kPass &&
                 exceeds_rounding(seen, distance, 8 * inherited)) {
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

  void take_alone(const Examination& seen, const Link& link) {
    const size_t side = link.first_side();
    ++diff_.unpaired.at(side);
    if (report_verdicts(seen, !has_parted_))
      findings_.note_wrong_call(side, link.place(side), moment_);
    if (entry(link, side)->is_copy &&
        verdict_of(seen.calls.at(side)) != Verdict::kFail)
      return lineage_.add_outputs(seen, lineage_.inherited_by(seen), true);
    for (const Compared& output : seen.outputs) lineage_.excuse(output);
  }

  void take_junction(const Junction& junction, const Meeting& meeting) {
    has_parted_ |=
        findings_.add_meeting(junction, meeting, moment_, has_parted_);
    if (meeting.finding > Meeting::Finding::kOtherData) return;
    for (const size_t side : {0, 1}) {
      for (const int64_t place : junction.behind.at(side))
        is_compared_.at(side)[place] = true;
    }
  }

  const Plan& plan_;
  Diff& diff_;
  Lineage lineage_;
  RewriteFindings findings_;
  std::array<std::vector<bool>, 2> is_compared_;  // By entry.
  int64_t moment_ = 0;
  bool has_parted_ = false;
  bool has_seen_nan_ = false;
  std::set<std::pair<std::string, std::string>> changed_arguments_;
};

}  // namespace

void compare_processes(const Outline& a, const Outline& b, Verifier& verifier,
                       const Progress& progress, Diff& diff) {
  const Plan plan = plan_of(a, b, diff.rank_count == 0);
  const std::vector<Link>& links = plan.links;
  Walk walk(plan, diff);
  Ruler ruler;
  for (size_t first = 0, end = 0; first < links.size(); first = end) {
    std::vector<size_t> open;
    for (int64_t elements = 0;
         end < links.size() && open.size() < kCallsPerBatch; ++end) {
      const std::optional<int64_t> cost = walk.cost_of(links[end]);
      if (!cost) continue;
      elements += *cost;
      if (elements > kElementsPerBatch && !open.empty()) break;
      open.push_back(end);
    }
    std::vector<Examination> seen(open.size());
    parallel_for(std::ssize(open), 1, [&](int64_t i, int64_t /*end*/) {
      seen[i] = examine(plan, links[open[i]], verifier, ruler);
    });
    for (size_t i = first, next = 0; i < end; ++i)
      walk.take(links[i], next < open.size() && open[next] == i ? &seen[next++]
                                                                : nullptr);
    if (progress) progress(static_cast<int64_t>(end), std::ssize(links));
  }
  walk.finish();
}

}  // namespace optape
