#include "tools/compile_trace/log/reasons.h"

namespace optape {
namespace {

bool strip(std::string_view& text, std::string_view prefix) {
  const bool is_there = text.starts_with(prefix);
  if (is_there) text.remove_prefix(prefix.size());
  return is_there;
}

// Takes the text up to `end`, and drops that too.
std::string take_until(std::string_view& text, std::string_view end) {
  const size_t at = text.find(end);
  const std::string_view taken = text.substr(0, at);
  text.remove_prefix(at == std::string_view::npos ? text.size()
                                                  : at + end.size());
  return std::string(taken);
}

// "FILE:LINE"
Frame place_in(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return {};
  return {std::string(text.substr(0, colon)),
          parse_integer(trim(text.substr(colon + 1))).value_or(0)};
}

Stack traceback_in(std::string_view text) {
  Stack stack;
  for (const std::string& whole : split(text, '\n')) {
    std::string_view line = whole;
    if (strip(line, "  File \"")) {
      Frame& frame = stack.emplace_back();
      frame.file = take_until(line, "\", line ");
      frame.line = parse_integer(take_until(line, ", in ")).value_or(0);
      frame.function = line;
    } else if (!stack.empty() && !line.starts_with("    ")) {
      break;
    } else if (!stack.empty() && stack.back().code.empty()) {
      stack.back().code = trim(line);
    }
  }
  return stack;
}

}  // namespace

std::string first_line(std::string_view text) {
  constexpr size_t kLongest = 300;
  text = trim(text);
  text = text.substr(0, text.find('\n'));
  if (text.size() <= kLongest) return std::string(text);
  size_t end = kLongest;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;
  return std::string(text.substr(0, end)) + "…";
}

Explanation explain_break(std::string_view text) {
  Explanation explanation;
  if (strip(text, "Graph break in user code at "))
    explanation.place = place_in(take_until(text, "\n"));
  if (!strip(text, "Graph Break Reason: ")) strip(text, "Reason: ");
  explanation.detail = trim(take_until(text, "User code traceback:"));
  explanation.stack = traceback_in(text);
  if (!explanation.stack.empty() && explanation.place.file.empty())
    explanation.place = explanation.stack.back();
  for (const Frame& frame : explanation.stack) {
    if (frame.file == explanation.place.file &&
        frame.line == explanation.place.line)
      explanation.place = frame;
  }
  // The title stands just above the explanation, under any preamble.
  std::string_view title = explanation.detail;
  if (const size_t end = title.find("\n  Explanation:");
      end != std::string_view::npos) {
    title = trim(title.substr(0, end));
    title.remove_prefix(title.rfind('\n') + 1);
  }
  explanation.reason = first_line(title);
  return explanation;
}

Explanation explain_recompile(const Words& reasons, const Frame& function) {
  if (reasons.empty()) return {"the log gives no reason", "", function};
  Explanation explanation{"", join(reasons, "\n"), function};
  // "0/1: GUARD  # CODE  # FILE:LINE in FUNCTION (...)"
  std::string_view text = trim(reasons[0]);
  if (const size_t id = text.find_first_not_of("!0123456789/_");
      id != std::string_view::npos && id > 0 &&
      text.substr(id).starts_with(": "))
    text.remove_prefix(id + 2);
  explanation.reason = first_line(take_until(text, "  # "));
  const std::string code = take_until(text, "  # ");
  Frame place = place_in(take_until(text, " in "));
  if (place.line > 0) {
    if (function.file.ends_with(place.file)) place.file = function.file;
    place.function = first_line(take_until(text, " "));
    place.code = code;
    explanation.place = place;
  }
  return explanation;
}

std::string resumed_function(const std::string& name) {
  std::string_view rest = name;
  while (strip(rest, "torch_dynamo_resume_in_"))
    rest = rest.substr(0, rest.rfind("_at_"));
  return std::string(rest);
}

}  // namespace optape
