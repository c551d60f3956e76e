#include "core/result.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "core/text.h"

namespace optape {

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 6> kNames = {
      "pass", "unchecked", "suspect", "incomplete", "error", "fail"};
  return kNames.at(static_cast<size_t>(verdict));
}

std::string_view name_of(Method method) {
  constexpr std::array<std::string_view, 6> kNames = {
      "", "oracle", "fallback", "exact", "tolerance", "graph"};
  return kNames.at(static_cast<size_t>(method));
}

std::string_view name_of(Change change) {
  return change == Change::kFaster   ? "faster"
         : change == Change::kSlower ? "slower"
                                     : "within noise";
}

std::string_view name_of(NonFinite::Cause cause) {
  constexpr std::array<std::string_view, 7> kNames = {
      "passed_on", "input",   "bug",      "overflow",
      "domain",    "unknown", "discarded"};
  return kNames.at(static_cast<size_t>(cause));
}

double percent_rounded_down(double share) {
  return std::floor(1000 * share) / 10;
}

void Judgement::add_faults(const std::vector<std::string>& found) {
  if (found.empty()) return;
  faults = found;
  const std::string text = "the kernel is at fault: " + join(found, "; ");
  reason = verdict == Verdict::kFail ? text + "; " + reason : text;
  verdict = Verdict::kFail;
}

void Judgement::add_note(const std::string& note) {
  if (!note.empty()) reason += (reason.empty() ? "" : "; ") + note;
}

Judgement Judgement::without_method(Verdict verdict, std::string reason) {
  Judgement judgement;
  judgement.verdict = verdict;
  judgement.reason = std::move(reason);
  return judgement;
}

bool Judgement::checked() const {
  return verdict == Verdict::kPass || verdict == Verdict::kSuspect ||
         verdict == Verdict::kFail;
}

CallResult CallResult::of(const Call& call) {
  CallResult result;
  result.position = call.position;
  result.id = call.id;
  result.op = call.op;
  result.signature = call.signature();
  result.origin = call.origin;
  result.duration_ns = call.duration_ns;
  result.work = work_of(call);
  result.numerics = call.numerics;
  result.assumptions = call.assumptions;
  if (call.traced) result.compile_id = call.traced->compile_id;
  return result;
}

void CallResult::weigh(const Call& call) {
  for (const std::optional<Judgement>* side : {&recorded, &replayed}) {
    if (*side && (*side)->operations) work = work_of(call, (*side)->operations);
  }
}

const Judgement& CallResult::judgement() const {
  const bool recorded_is_worse =
      recorded &&
      (!replayed || (!is_comparison && (recorded->verdict > replayed->verdict ||
                                        (recorded->verdict == Verdict::kPass &&
                                         replayed->verdict == Verdict::kPass &&
                                         replayed->reason.empty()))));
  return recorded_is_worse ? *recorded : replayed.value();
}

std::string_view CallResult::wrong_side() const {
  if (!replayed || is_comparison) return "";
  const bool recorded_fails = recorded && recorded->verdict == Verdict::kFail;
  if (replayed->verdict == Verdict::kFail) {
    return recorded_fails ? "both" : "replayed";
  }
  return recorded_fails ? "recorded" : "";
}

int64_t Results::count(Verdict verdict) const {
  return (verdict == Verdict::kPass ? dropped.passed : 0) +
         std::ranges::count_if(calls, [&](const CallResult& call) {
           return call.judgement().verdict == verdict;
         });
}

int64_t Results::total() const {
  return std::ssize(calls) + dropped.calls + dropped.passed;
}

int64_t Results::checked() const {
  return dropped.passed +
         std::ranges::count_if(calls, [](const CallResult& call) {
           return call.judgement().checked();
         });
}

double Results::coverage() const {
  if (total() == 0) return 0;
  return static_cast<double>(checked()) / static_cast<double>(total());
}

double Results::work_coverage() const {
  double checked_work = dropped.passed_work;
  double known_work = dropped.passed_work;
  double known_ns = 0;
  double unseen_ns = 0;
  for (const CallResult& call : calls) {
    const bool is_checked = call.judgement().checked();
    known_work += call.work;
    if (is_checked) checked_work += call.work;
    (call.work > 0 || is_checked ? known_ns : unseen_ns) +=
        static_cast<double>(call.duration_ns);
  }
  if (known_work == 0) return coverage();
  // A call that shows no tensor, such as the replay of a CUDA graph, is taken
  // to have worked at the same rate as the others.
  const double unseen_work =
      known_ns > 0 ? (known_work - dropped.passed_work) * unseen_ns / known_ns
                   : 0;
  const double dropped_work =
      dropped.work > 0 ? dropped.work
                       : known_work * static_cast<double>(dropped.calls) /
                             static_cast<double>(total() - dropped.calls);
  return checked_work / (known_work + unseen_work + dropped_work);
}

bool Results::is_excused() const {
  return calls.empty() && std::ranges::any_of(notices, &Notice::is_excuse);
}

std::vector<std::pair<std::string, int64_t>> Results::unchecked_operators()
    const {
  std::map<std::string, int64_t> counts;
  for (const CallResult& call : calls) {
    if (call.judgement().verdict == Verdict::kUnchecked) ++counts[call.op];
  }
  std::vector<std::pair<std::string, int64_t>> ranked(counts.begin(),
                                                      counts.end());
  std::ranges::stable_sort(
      ranked, [](const auto& a, const auto& b) { return a.second > b.second; });
  return ranked;
}

bool Gate::rejects(Verdict verdict) const {
  if (verdict == Verdict::kSuspect) return fail_on_suspect;
  if (verdict == Verdict::kUnchecked) return fail_on_unchecked;
  return verdict != Verdict::kPass;
}

bool Gate::rejects(const CallResult& call) const {
  const std::optional<NonFinite>& found = call.non_finite;
  const bool is_origin = found && found->is_origin();
  return rejects(call.judgement().verdict) ||
         (fail_on_varying && call.distinct_results > 1) ||
         (is_origin && (fail_on_infinity || (fail_on_nan && found->is_nan)));
}

void Gate::note_coverage(Results& results) const {
  const bool needs_none = results.is_excused() || results.carried_out > 0;
  if (needs_none && min_coverage == 0 && !fail_on_unchecked) return;
  const double share = std::min(results.coverage(), results.work_coverage());
  if (results.checked() == 0) {
    results.notices.push_back({true, "no call could be checked"});
  } else if (share < min_coverage) {
    results.notices.push_back(
        {true,
         fmt::format("{:g}% of the {} checked; --min-coverage asks for {:g}%",
                     percent_rounded_down(share),
                     share < results.coverage() ? "work was" : "calls were",
                     100 * min_coverage)});
  } else if (fail_on_unchecked && results.dropped.calls > 0) {
    results.notices.push_back(
        {true, fmt::format("--fail-on unchecked counts the {} that the tape no "
                           "longer holds",
                           counted(results.dropped.calls, "call"))});
  }
}

bool Gate::accepts(const Results& results) const {
  return std::ranges::none_of(results.notices, &Notice::is_failure) &&
         std::ranges::none_of(results.calls, [&](const CallResult& call) {
           return rejects(call);
         });
}

}  // namespace optape
