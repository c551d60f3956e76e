#include "report/wording.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/non_finite.h"
#include "core/text.h"

namespace optape {
namespace {

std::string extent_sentence(const Mismatch& mismatch) {
  const int64_t total = element_count(mismatch.shape);
  std::vector<std::string> ranges;
  bool is_confined = false;
  for (size_t axis = 0; axis < mismatch.shape.size(); ++axis) {
    const int64_t first = mismatch.first[axis];
    const int64_t end = mismatch.last[axis] + 1;
    const bool is_whole = end - first == mismatch.shape[axis];
    is_confined |= !is_whole;
    ranges.push_back(is_whole           ? ":"
                     : end == first + 1 ? std::to_string(first)
                                        : fmt::format("{}:{}", first, end));
  }
  return fmt::format(
      "{} of {} {} outside{}", mismatch.outside, counted(total, "element"),
      mismatch.outside == 1 ? "is" : "are",
      is_confined ? ", all within [" + join(ranges, ", ") + "]" : "");
}

void add_findings(const Judgement& judgement, std::vector<std::string>& lines) {
  if (!judgement.reason.empty()) lines.push_back(judgement.reason);
  if (judgement.mismatch) lines.push_back(extent_sentence(*judgement.mismatch));
  if (judgement.exceeds_hard_bound) {
    lines.emplace_back(
        *judgement.exceeds_hard_bound
            ? "the error also exceeds the worst-case bound"
            : "the error is within the worst-case bound: an unlucky order of "
              "summation could cause it");
  }
  if (!judgement.explained_by.empty()) {
    lines.push_back("it would pass with --numerics " +
                    join(judgement.explained_by, " or "));
  }
}

bool is_origin(const CallResult& call) {
  return call.non_finite && call.non_finite->is_origin();
}

bool varies(const CallResult& call) { return call.distinct_results > 1; }

}  // namespace

std::string coverage_sentence(const Results& results) {
  const double by_calls = percent_rounded_down(results.coverage());
  const double by_work = percent_rounded_down(results.work_coverage());
  const std::string calls = fmt::format(
      "{:g}% of {}", by_calls, counted(results.total(), "computing call"));
  const std::string shares =
      by_work < by_calls
          ? fmt::format("{:g}% of the work, in {}", by_work, calls)
      : by_work > by_calls
          ? fmt::format("{}, and {:g}% of their work", calls, by_work)
          : calls;
  const std::string by_time =
      results.time_coverage
          ? fmt::format(" They took {:g}% of the profiled time.",
                        percent_rounded_down(*results.time_coverage))
          : "";
  const Dropped& dropped = results.dropped;
  return fmt::format(
      "Checked {}.{}{}{}", shares, by_time,
      dropped.calls == 0
          ? ""
          : fmt::format(" The tape no longer holds {} of them.", dropped.calls),
      dropped.passed == 0
          ? ""
          : fmt::format(" {} passed while the program ran, and were not kept.",
                        dropped.passed));
}

std::string unchecked_sentence(const Results& results) {
  constexpr size_t kShown = 5;
  std::vector<std::string> parts;
  for (const auto& [op, count] : results.unchecked_operators()) {
    if (parts.size() < kShown)
      parts.push_back(fmt::format("{} ({})", op, count));
  }
  return parts.empty() ? ""
                       : "Most often unchecked: " + join(parts, ", ") + ".";
}

std::vector<std::string> findings(const CallResult& call) {
  std::vector<std::string> lines;
  if (call.recorded && call.replayed) {
    lines.push_back(fmt::format("recorded output: {}; replayed output: {}",
                                name_of(call.recorded->verdict),
                                name_of(call.replayed->verdict)));
    const bool hides_replay =
        &call.judgement() != &*call.replayed && !call.replayed->reason.empty();
    if (hides_replay) lines.back() += " (" + call.replayed->reason + ")";
  }
  if (call.group && !call.timing)
    lines.push_back("it was not timed on " + call.group->engine);
  add_findings(call.judgement(), lines);
  if (call.non_finite) lines.push_back(describe(*call.non_finite));
  if (varies(call))
    lines.push_back(
        fmt::format("its results vary: {} runs gave {} different ones",
                    call.runs, call.distinct_results));
  for (const std::string& assumption : call.assumptions)
    lines.push_back("assumed: " + assumption);
  return lines;
}

std::string replay_command(const Results& results, const CallResult& call) {
  if (results.rerun.empty()) return {};
  Words words = {"optape"};
  append(words, results.rerun);
  append(words, call.probe.empty() ? Words{"--call", call.id}
                                   : Words{"--probe", call.probe});
  if (!results.engine.empty()) {
    words.insert(words.end(), {"--engine", call.group ? call.group->engine
                                                      : results.engine});
  }
  words.insert(words.end(), results.judging_flags.begin(),
               results.judging_flags.end());
  return shell_command(words);
}

const CallResult* first_non_finite(const Results& results) {
  const CallResult* first = nullptr;
  // Processes follow each other, and their steps run side by side.
  const auto rank = [](const CallResult& call) {
    return std::tuple(!call.non_finite->is_nan, call.origin.step,
                      call.non_finite->cause == NonFinite::Cause::kInput);
  };
  std::set<int64_t> processes_with_nan;
  for (const CallResult& call : results.calls) {
    if (!is_origin(call) || processes_with_nan.contains(call.origin.process))
      continue;
    if (call.non_finite->is_nan) processes_with_nan.insert(call.origin.process);
    if (first == nullptr || rank(call) < rank(*first)) first = &call;
  }
  return first;
}

std::vector<Notice> oddity_notices(const Results& results) {
  std::vector<Notice> notices;
  if (const CallResult* first = first_non_finite(results)) {
    const int64_t origins = std::ranges::count_if(results.calls, is_origin);
    const int64_t all = std::ranges::count_if(
        results.calls,
        [](const CallResult& call) { return call.non_finite.has_value(); });
    notices.push_back(
        {false, fmt::format("NaN or infinity arises in {}, and is passed on by "
                            "{}. The first {} is in {} {}",
                            counted(origins, "call"), all - origins,
                            first->non_finite->is_nan ? "NaN" : "infinity",
                            first->id, first->op)});
  }
  const int64_t repeated = std::ranges::count_if(
      results.calls, [](const CallResult& call) { return call.runs > 0; });
  if (repeated > 0)
    notices.push_back(
        {false, fmt::format("the results of {} of {} vary from run to run",
                            std::ranges::count_if(results.calls, varies),
                            counted(repeated, "repeated call"))});
  return notices;
}

std::vector<FindingGroup> finding_groups(const Results& results) {
  constexpr int64_t kMostOddities = 5;
  const CallResult* first = first_non_finite(results);
  std::vector<FindingGroup> groups;
  std::map<std::tuple<Verdict, std::string_view, std::string_view, int64_t>,
           size_t>
      numbers;
  int64_t origins = 0;
  for (const CallResult& call : results.calls) {
    const Verdict verdict = call.judgement().verdict;
    if (verdict <= Verdict::kUnchecked && &call != first && !varies(call) &&
        (!is_origin(call) || ++origins >= kMostOddities))
      continue;
    // A generated call is a test of its own, and the first NaN must be seen.
    const Site& site = call.origin.site;
    const size_t number =
        !call.recorded || call.group
            ? groups.size()
            : numbers
                  .try_emplace({verdict, call.op, site.file, site.line},
                               groups.size())
                  .first->second;
    if (number == groups.size() || &call == first) {
      groups.push_back({&call});
    } else {
      groups[number].push_back(&call);
    }
  }
  std::ranges::stable_sort(
      groups, std::greater(), [](const FindingGroup& group) {
        return std::max(group[0]->judgement().verdict, Verdict::kUnchecked);
      });
  return groups;
}

std::string others_sentence(const FindingGroup& others) {
  constexpr size_t kNamed = 8;
  if (others.empty()) return {};
  Words ids;
  for (size_t i = 0; i < std::min(others.size(), kNamed); ++i)
    ids.push_back(others[i]->id);
  if (others.size() > kNamed) ids.emplace_back("...");
  return fmt::format("{} of {}{} {} this verdict: {}",
                     counted(std::ssize(others), "more call"), others[0]->op,
                     others[0]->origin.site.file.empty() ? "" : " at this line",
                     others.size() == 1 ? "has" : "have", join(ids, ", "));
}

}  // namespace optape
