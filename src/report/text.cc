#include "report/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/text.h"
#include "report/timings.h"
#include "report/wording.h"

namespace optape {
namespace {

std::string painted(Verdict verdict, const std::string& text, bool uses_color) {
  if (!uses_color || verdict == Verdict::kUnchecked) return text;
  const int color = verdict == Verdict::kPass      ? 32
                    : verdict == Verdict::kSuspect ? 33
                                                   : 31;
  return fmt::format("\x1b[1;{}m{}\x1b[0m", color, text);
}

// Each of the commonest unchecked operators, with its commonest reason.
std::string unchecked_lines(const Results& results) {
  constexpr size_t kShown = 5;
  auto operators = results.unchecked_operators();
  operators.resize(std::min(operators.size(), kShown));
  std::string text = operators.empty() ? "" : "Most often unchecked:\n";
  for (const auto& entry : operators) {
    std::map<std::string_view, int64_t> reasons;
    for (const CallResult& call : results.calls) {
      if (call.op == entry.first &&
          call.judgement().verdict == Verdict::kUnchecked)
        ++reasons[call.judgement().reason];
    }
    const auto commonest = std::ranges::max_element(
        reasons, {}, [](const auto& reason) { return reason.second; });
    text += printable(fmt::format("  {} ({}){}: {}", entry.first, entry.second,
                                  reasons.size() > 1 ? ", mostly" : "",
                                  commonest->first)) +
            "\n";
  }
  return text;
}

// What is to be said of calls that passed, once for each operator.
std::string remark_lines(const Results& results) {
  constexpr size_t kShown = 10;
  std::map<std::string, std::pair<std::string, int64_t>> remarks;
  for (const CallResult& call : results.calls) {
    if (call.judgement().verdict != Verdict::kPass) continue;
    std::set<std::string> reasons = {call.judgement().reason};
    if (call.recorded && !call.is_comparison)
      reasons.insert(call.recorded->reason);
    reasons.erase("");
    for (const std::string& reason : reasons)
      ++remarks.try_emplace(call.op + ": " + reason, call.id, 0)
            .first->second.second;
  }
  std::vector<Notice> notices;
  for (const auto& [text, calls] : remarks) {
    const std::string others =
        calls.second > 1 ? fmt::format(" and {} more", calls.second - 1) : "";
    if (notices.size() < kShown)
      notices.push_back(
          {false, fmt::format("{}{} {}", calls.first, others, text)});
  }
  return notices_as_text(notices);
}

std::string call_lines(const Results& results, const CallResult& call,
                       bool uses_color) {
  const std::string text = "\n" + verdict_as_text(call, uses_color);
  const std::string command = printable(replay_command(results, call));
  if (results.engine.empty()) return text + "  replay: " + command + "\n";
  return call.recorded || command.empty() ? text
                                          : text + "  rerun: " + command + "\n";
}

// Of the first few calls, each that shows another shape, rank or reason for
// having no values; then the ids of the others.
std::string group_lines(const Results& results, const FindingGroup& group,
                        bool uses_color) {
  std::string text;
  std::set<
      std::tuple<std::string_view, std::optional<int64_t>, std::string_view>>
      shown;
  FindingGroup others;
  for (size_t i = 0; i < group.size(); ++i) {
    const CallResult& call = *group[i];
    const Judgement& judgement = call.judgement();
    if (i < kDiagnosedPerGroup &&
        shown
            .emplace(call.signature, call.origin.rank,
                     judgement.mismatch ? std::string_view() : judgement.reason)
            .second) {
      text += call_lines(results, call, uses_color);
    } else {
      others.push_back(&call);
    }
  }
  if (!others.empty()) text += "  " + printable(others_sentence(others)) + "\n";
  return text;
}

std::string timing_lines(const Results& results) {
  const std::vector<Words> rows = timing_table(results);
  if (rows.size() == 1) return {};
  std::vector<size_t> widths(rows[0].size());
  for (const Words& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Words& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      text += fmt::format("{:>{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text + "\n" + sampling_sentence(*results.sampling) + "\n";
}

}  // namespace

std::string counts_line(const Results& results, bool uses_color) {
  std::vector<std::string> parts;
  for (const Verdict verdict : kVerdicts) {
    const int64_t count = results.count(verdict);
    parts.push_back(painted(verdict,
                            fmt::format("{} {}", count, name_of(verdict)),
                            uses_color && count != 0));
  }
  std::string line =
      fmt::format("{}; {} skipped", join(parts, ", "), results.skipped);
  int64_t undecided = 0;
  for (const CallResult& call : results.calls) {
    undecided += call.judgement().undecided;
  }
  if (undecided > 0) line += "; " + counted(undecided, "undecided element");
  return line + "\n";
}

std::string verdict_label(Verdict verdict, bool uses_color) {
  std::string label(name_of(verdict));
  for (char& letter : label) letter = static_cast<char>(std::toupper(letter));
  return painted(verdict, label, uses_color);
}

std::string verdict_as_text(const CallResult& call, bool uses_color) {
  std::string text = fmt::format(
      "{} {}\n", verdict_label(call.judgement().verdict, uses_color),
      printable(fmt::format("{} {} {}", call.id, call.op, call.signature)));
  const auto add = [&](const std::string& indent, const std::string& line) {
    if (!line.empty()) text += indent + printable(line) + "\n";
  };
  add("  at ", place_of(call.origin));
  add("     ", call.origin.site.code);
  for (const std::string& finding : findings(call)) add("  ", finding);
  return text;
}

std::string notices_as_text(const std::vector<Notice>& notices) {
  std::string text;
  for (const Notice& notice : notices) {
    text += (notice.is_failure ? "Problem: " : "Note: ") +
            printable(notice.text) + "\n";
  }
  return text;
}

std::string results_as_text(const Results& results, bool uses_color) {
  std::string text = timing_lines(results) + coverage_sentence(results) + "\n" +
                     unchecked_lines(results) +
                     counts_line(results, uses_color) + remark_lines(results) +
                     notices_as_text(results.notices) +
                     notices_as_text(oddity_notices(results));
  for (const FindingGroup& group : finding_groups(results))
    text += group_lines(results, group, uses_color);
  return text;
}

}  // namespace optape
