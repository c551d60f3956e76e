#include "formats/flagfile.h"

#include <algorithm>

#include "core/error.h"
#include "core/file.h"

namespace optape {
namespace {

constexpr int kMaxNesting = 32;
constexpr int64_t kMostLines = 1'000'000;

// A flagfile has no shell to take quotes away.
std::string value_of(std::string_view text) { return unquoted(trim(text)); }

Flag flag_of(std::string_view word, std::string place) {
  const auto [name, value] = split_once(word.substr(2), '=');
  Flag flag{std::string(trim(name)), std::nullopt, std::move(place)};
  if (word.find('=') != std::string_view::npos) flag.value = value_of(value);
  return flag;
}

void add(Flag flag, int depth, int64_t& lines, std::vector<Flag>& flags) {
  if (flag.name != "flagfile") return flags.push_back(std::move(flag));
  const std::string path = flag.value.value_or("");
  if (depth == kMaxNesting) {
    throw UsageError("{}the flagfile {} includes itself", flag.place, path);
  }
  std::string text;
  try {
    text = replace_all(replace_all(read_text(path), "\r\n", "\n"), "\r", "\n");
  } catch (const Error& error) {
    throw UsageError("{}--flagfile: {}", flag.place, error.what());
  }
  // Files that include each other twice over would multiply without end.
  lines += std::ranges::count(text, '\n') + 100;
  if (lines > kMostLines)
    throw UsageError(
        "{}the flagfiles, up to {}, exceed a million lines or 10,000 "
        "inclusions",
        flag.place, path);
  int64_t number = 0;
  for (const std::string& whole : split(text, '\n')) {
    const std::string place = fmt::format("{}:{}: ", path, ++number);
    const std::string_view line = trim(whole);
    if (line.empty() || line.starts_with('#') || line.starts_with("//"))
      continue;
    if (!line.starts_with("--")) {
      throw UsageError("{}'{}' is neither a --flag nor a comment", place, line);
    }
    add(flag_of(line, place), depth + 1, lines, flags);
  }
}

}  // namespace

std::vector<Flag> read_flags(const Words& words) {
  std::vector<Flag> flags;
  int64_t lines = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string_view word = words[i] == "-h" ? "--help" : trim(words[i]);
    if (!word.starts_with("--")) {
      throw UsageError("'{}' belongs to no flag; quote a value that has spaces",
                       words[i]);
    }
    Flag flag = flag_of(word, "");
    if (!flag.value && i + 1 < words.size() &&
        !words[i + 1].starts_with("--")) {
      flag.value = value_of(words[++i]);
    }
    add(std::move(flag), 0, lines, flags);
  }
  return flags;
}

}  // namespace optape
