#include "core/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace optape {
namespace {

template <typename Number>
std::optional<Number> parse_whole(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

// The length of the harmless UTF-8 character that starts `text`, or 0.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0) != 0x80) return 0;
    code = (code << 6) | (next & 0x3F);
  }
  // Below these lie the C1 controls and overlong spellings.
  constexpr std::array<uint32_t, 3> kSmallest = {0xA0, 0x800, 0x10000};
  const bool is_character = code <= 0x10FFFF && (code & 0xFFFE) != 0xFFFE &&
                            (code < 0xD800 || code > 0xDFFF);
  return code >= kSmallest[length - 2] && is_character ? length : 0;
}

}  // namespace

bool contains(const Words& words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

void append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\f\v";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string unquoted(std::string_view text) {
  const bool is_quoted =
      text.size() >= 2 && text.starts_with('"') && text.ends_with('"');
  return std::string(is_quoted ? text.substr(1, text.size() - 2) : text);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    letter =
        static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return result;
}

std::pair<std::string, std::string> split_once(std::string_view text,
                                               char separator) {
  const size_t at = text.find(separator);
  return {std::string(text.substr(0, at)),
          std::string(at == std::string_view::npos ? "" : text.substr(at + 1))};
}

std::string join(const std::vector<std::string>& parts,
                 std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i != 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string replace_all(std::string_view text, std::string_view from,
                        std::string_view to) {
  std::string result;
  for (size_t at = 0; (at = text.find(from)) != std::string_view::npos;) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

std::optional<int64_t> parse_integer(std::string_view text) {
  return parse_whole<int64_t>(text);
}

std::optional<double> parse_real(std::string_view text) {
  return parse_whole<double>(text);
}

int64_t parse_byte_size(std::string_view text) {
  const size_t digits =
      std::min(text.find_first_not_of("0123456789."), text.size());
  const std::string unit =
      lower_case(replace_all(text.substr(digits), " ", ""));
  double scale = unit.empty() || unit == "b" ? 1 : 0;
  int power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    ++power;
    if (unit == prefix || unit == prefix + "ib") scale = std::pow(1024, power);
    if (unit == prefix + "b") scale = std::pow(1000, power);
  }
  const double bytes = parse_real(text.substr(0, digits)).value_or(0) * scale;
  if (bytes < 1 || bytes > 0x1p62) {
    throw UsageError("'{}' is not a size; write one like 500MB or 20GiB", text);
  }
  return static_cast<int64_t>(bytes);
}

std::string format_byte_size(int64_t bytes) {
  auto size = static_cast<double>(bytes);
  for (const char* unit : {"bytes", "KiB", "MiB", "GiB"}) {
    if (size < 1024) return fmt::format("{:.4g} {}", size, unit);
    size /= 1024;
  }
  return fmt::format("{:.4g} TiB", size);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

namespace {

std::string spelled_out(std::string_view text, bool keeps_lines) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    size_t length = std::ranges::find_if_not(
                        text,
                        [=](char c) {
                          return (c >= ' ' && c <= '~') ||
                                 (keeps_lines && (c == '\n' || c == '\t'));
                        }) -
                    text.begin();
    if (length == 0) length = printable_length(text);
    if (length == 0) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    result += text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string with_entities(const std::string& text) {
  std::string result = replace_all(text, "&", "&amp;");
  result = replace_all(replace_all(result, "<", "&lt;"), ">", "&gt;");
  return replace_all(result, "\"", "&quot;");
}

}  // namespace

std::string printable(std::string_view text) {
  return spelled_out(text, false);
}

std::string printable_lines(std::string_view text) {
  return spelled_out(text, true);
}

std::string markup_escaped(std::string_view text) {
  return with_entities(printable(text));
}

std::string markup_escaped_lines(std::string_view text) {
  return with_entities(printable_lines(text));
}

std::string shell_quote(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=:,./@%").find(static_cast<char>(letter)) !=
               std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) {
    return std::string(word);
  }
  return "'" + replace_all(word, "'", "'\\''") + "'";
}

std::string shell_command(Words words) {
  for (std::string& word : words) word = shell_quote(word);
  return join(words, " ");
}

Words shell_split(std::string_view text) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote == 0 ? letter == '\'' || letter == '"' : letter == quote) {
      quote = quote == 0 ? letter : '\0';
    } else {
      const bool escapes =
          letter == '\\' && quote != '\'' && i + 1 < text.size();
      words.back() += escapes ? text[++i] : letter;
    }
  }
  return words;
}

std::string system_message(int error_number) {
  return std::generic_category().message(error_number);
}

}  // namespace optape
