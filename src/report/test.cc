#include "report/test.h"

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "report/text.h"
#include "report/wording.h"

namespace optape {
namespace {

const char* name_of_omission(ProbeResult::Status status) {
  return status == ProbeResult::Status::kRefused   ? "refused"
         : status == ProbeResult::Status::kDropped ? "dropped"
                                                   : "not_run";
}

// The commonest few reasons of each kind, a line for each.
std::string omission_lines(const TestResults& test) {
  constexpr int kShown = 3;
  std::string text;
  for (const auto& [status, heading] :
       {std::pair(ProbeResult::Status::kRefused,
                  "The kernel refused {}, which is no failure:"),
        {ProbeResult::Status::kDropped, "Dropped {} as unfair:"},
        {ProbeResult::Status::kNotRun, "Left out {}:"}}) {
    std::vector<TestResults::Omission> own;
    int64_t total = 0;
    for (const TestResults::Omission& omission : test.omissions) {
      if (omission.status != status) continue;
      own.push_back(omission);
      total += omission.count;
    }
    if (total == 0) continue;
    std::ranges::stable_sort(own, std::greater(),
                             &TestResults::Omission::count);
    own.resize(std::min<size_t>(own.size(), kShown));
    text += fmt::format(fmt::runtime(heading), counted(total, "probe")) + "\n";
    for (const TestResults::Omission& one : own)
      text +=
          printable(fmt::format(
              "  {}{}: {}", one.first,
              one.count > 1 ? fmt::format(" and {} more", one.count - 1) : "",
              one.why.substr(0, 160))) +
          "\n";
  }
  return text;
}

}  // namespace

std::string test_as_text(
    const TestResults& test, bool uses_color,
    const std::function<std::string(const CallResult&)>& repeat) {
  const Results& results = test.results;
  Words kinds;
  for (const auto& [kind, count] : test.tried)
    kinds.push_back(fmt::format("{} of {}", count, kind));
  std::string text =
      printable(fmt::format("Tried {} on {}{}", test.example,
                            counted(std::ssize(results.calls), "probe"),
                            test.has_backward ? ", forward and backward" : ""));
  text += (kinds.empty() ? ".\n" : ":\n  " + join(kinds, ", ") + ".\n") +
          counts_line(results, uses_color);
  const auto unchecked = std::ranges::find(
      results.calls, Verdict::kUnchecked,
      [](const CallResult& call) { return call.judgement().verdict; });
  if (unchecked != results.calls.end())
    text +=
        printable(fmt::format("The first unchecked is {}: {}", unchecked->probe,
                              unchecked->judgement().reason)) +
        "\n";
  text += omission_lines(test) + notices_as_text(results.notices);
  for (const TestResults::Finding& bug : test.bugs) {
    const CallResult& call = results.calls[bug.call];
    const Verdict verdict = call.judgement().verdict;
    text +=
        fmt::format("\n{} {}\n", verdict_label(verdict, uses_color),
                    verdict == Verdict::kError
                        ? (call.op.ends_with(".backward")
                               ? "the kernel's backward raises on the example"
                               : "the kernel raises on the example")
                        : printable(bug.trigger));
    text += "  smallest input: " +
            printable(call.signature.substr(0, call.signature.find(" ->"))) +
            "\n";
    for (const std::string& line : findings(call))
      text += "  " + printable(line) + "\n";
    text += "  repeat: " + printable(repeat(call)) + "\n";
  }
  return text;
}

std::string test_as_json(const TestResults& test) {
  Json json = {{"example", test.example},
               {"findings", Json::array()},
               {"refused", Json::array()},
               {"dropped", Json::array()},
               {"not_run", Json::array()}};
  for (const TestResults::Finding& bug : test.bugs) {
    const CallResult& call = test.results.calls[bug.call];
    json["findings"].push_back({{"trigger", bug.trigger},
                                {"verdict", name_of(call.judgement().verdict)},
                                {"reason", call.judgement().reason},
                                {"probes", bug.probes},
                                {"call", call.id},
                                {"probe", call.probe},
                                {"signature", call.signature},
                                {"rerun", replay_command(test.results, call)}});
  }
  for (const TestResults::Omission& one : test.omissions)
    json[name_of_omission(one.status)].push_back(
        {{"probe", one.first}, {"reason", one.why}, {"count", one.count}});
  return "\"test\":" + dump(json);
}

}  // namespace optape
