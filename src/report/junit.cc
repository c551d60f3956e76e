#include "report/junit.h"

#include <fmt/core.h>

#include <map>

#include "core/text.h"
#include "report/wording.h"

namespace optape {
namespace {

// The element that reports a verdict, or nothing for a success.
std::string_view element_for(const CallResult& call, const Gate& gate) {
  const Verdict verdict = call.judgement().verdict;
  if (!gate.rejects(call)) {
    // JUnit has no warning, and viewers hide whatever a passing test says.
    return verdict == Verdict::kPass ? "" : "skipped";
  }
  const bool is_error =
      verdict == Verdict::kError || verdict == Verdict::kIncomplete;
  return is_error ? "error" : "failure";
}

}  // namespace

std::string results_as_junit(const Results& results, const Gate& gate) {
  std::string cases;
  std::map<std::string_view, int64_t> counts;
  int64_t total = 0;
  const auto add = [&](std::string_view group, std::string_view name,
                       int64_t duration_ns, std::string_view element,
                       std::string_view message, const std::string& body) {
    ++total;
    ++counts[element];
    cases +=
        fmt::format(R"(  <testcase classname="{}" name="{}" time="{:.6f}">)",
                    markup_escaped(group), markup_escaped(name),
                    static_cast<double>(duration_ns) / 1e9);
    if (!element.empty()) {
      cases += fmt::format(R"(<{0} message="{1}">{2}</{0}>)", element,
                           markup_escaped(message), body);
    }
    cases += "</testcase>\n";
  };
  for (const CallResult& call : results.calls) {
    const std::string_view element = element_for(call, gate);
    const bool is_suspect = call.judgement().verdict == Verdict::kSuspect;
    std::string body;
    if (!element.empty()) {
      body = markup_escaped(place_of(call.origin));
      for (const std::string& line : findings(call))
        body += "\n" + markup_escaped(line);
      if (element != "skipped" || is_suspect)
        body += "\n" + markup_escaped(replay_command(results, call));
    }
    add(call.op,
        call.group           ? call.id + " on " + call.group->engine
        : call.probe.empty() ? call.id
                             : call.probe,
        call.timing ? static_cast<int64_t>(call.timing->median_ns)
                    : call.duration_ns,
        element, (is_suspect ? "suspect: " : "") + call.judgement().reason,
        body);
  }
  for (const Notice& notice : results.notices) {
    if (notice.is_failure || notice.is_excuse)
      add("source", notice.text, 0, notice.is_failure ? "error" : "skipped",
          notice.text, "");
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      R"(<testsuite name="{}" tests="{}" failures="{}" errors="{}" skipped="{}">)"
      "\n{}</testsuite>\n",
      markup_escaped(results.source), total, counts["failure"], counts["error"],
      counts["skipped"], cases);
}

}  // namespace optape
