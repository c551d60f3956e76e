#include "core/python_text.h"

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace optape {
namespace {

constexpr size_t kNone = std::string_view::npos;

// The first `wanted` that is in no brackets and no string.
size_t find_outside(std::string_view text, char wanted) {
  int64_t depth = 0;
  for (size_t at = 0; at < text.size();) {
    const char letter = text[at];
    if (depth == 0 && letter == wanted) return at;
    if (std::string_view("([{").find(letter) != kNone) ++depth;
    if (std::string_view(")]}").find(letter) != kNone) --depth;
    at = letter == '\'' || letter == '"' ? end_of_string(text, at) : at + 1;
  }
  return kNone;
}

std::vector<std::string_view> items_of(std::string_view text) {
  std::vector<std::string_view> items;
  while (!trim(text).empty()) {
    const size_t comma = find_outside(text, ',');
    items.push_back(trim(text.substr(0, comma)));
    text.remove_prefix(comma == kNone ? text.size() : comma + 1);
  }
  return items;
}

std::optional<Value> parse_scalar(std::string_view text) {
  if (text == "None") return Value{};
  if (text == "True" || text == "False") return Value{text == "True"};
  if (const auto integer = parse_integer(text)) return Value{*integer};
  if (const auto real = parse_real(text);
      real && text.find_first_of(".en") != kNone)
    return Value{*real};
  if (text.starts_with("torch.") && find_dtype(text.substr(6)))
    return Value{Symbol{"dtype", std::string(text.substr(6))}};
  const bool is_string =
      text.size() >= 2 && (text[0] == '\'' || text[0] == '"') &&
      text.find(text[0], 1) == text.size() - 1 && text.find('\\') == kNone;
  if (is_string) return Value{std::string(text.substr(1, text.size() - 2))};
  return std::nullopt;
}

std::optional<Value> parse_literal(std::string_view text, int depth) {
  text = trim(text);
  if (text.starts_with("torch.Size(") && text.ends_with(')'))
    text = text.substr(11, text.size() - 12);
  const std::string ends =
      text.size() < 2 ? "" : std::string{text.front(), text.back()};
  if (!contains({"()", "[]", "{}"}, ends)) return parse_scalar(text);
  if (depth >= Value::kMaxDepth / 2) return std::nullopt;
  List list;
  for (const std::string_view item :
       items_of(text.substr(1, text.size() - 2))) {
    const size_t colon = ends == "{}" ? find_outside(item, ':') : kNone;
    if (ends == "{}" && colon == kNone) return std::nullopt;
    const std::optional<Value> value = parse_literal(
        colon == kNone ? std::string(item)
                       : fmt::format("[{},{}]", item.substr(0, colon),
                                     item.substr(colon + 1)),
        depth + 1);
    if (!value) return std::nullopt;
    list.push_back(*value);
  }
  if (ends == "{}") list.push_back(dict_mark());
  return Value{std::move(list)};
}

std::string standard_word(std::string_view word) {
  if (word == "NaN" || word.ends_with("Infinity"))
    return fmt::format(R"({{"type":"float","value":"{}"}})", word);
  const bool is_huge = word.size() > 18 &&
                       word.find_first_not_of("-0123456789") == kNone &&
                       !parse_integer(word);
  return is_huge ? fmt::format(R"({{"type":"int","repr":"{}"}})", word)
                 : std::string(word);
}

}  // namespace

size_t end_of_string(std::string_view text, size_t start) {
  const char quote = text[start];
  for (size_t at = text.find(quote, start + 1); at != kNone;
       at = text.find(quote, at + 1)) {
    const size_t escapes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (escapes % 2 == 0) return at + 1;
  }
  return text.size();
}

std::optional<Value> parse_python_literal(std::string_view text) {
  return parse_literal(text, 0);
}

std::vector<PythonParameter> parse_python_signature(std::string_view text) {
  if (text.starts_with('('))
    text = text.substr(1, find_outside(text.substr(1), ')'));
  std::vector<PythonParameter> parameters;
  bool is_positional = true;
  for (const std::string_view item : items_of(text)) {
    is_positional = is_positional && !item.starts_with('*');
    if (item.empty() || item.starts_with('*') || item == "/") continue;
    const size_t equals = find_outside(item, '=');
    parameters.push_back(
        {std::string(trim(item.substr(0, item.find_first_of(":=")))),
         equals == kNone ? std::nullopt
                         : parse_python_literal(item.substr(equals + 1)),
         is_positional});
  }
  return parameters;
}

Arguments unused_defaults(const Call& call) {
  Arguments defaults;
  if (!call.invocation) return defaults;
  for (const PythonParameter& parameter :
       parse_python_signature(call.invocation->signature)) {
    if (parameter.preset &&
        find_argument(call.arguments, parameter.name) == nullptr)
      defaults.push_back({parameter.name, *parameter.preset});
  }
  return defaults;
}

std::string standard_json(std::string_view text) {
  if (std::ssize(text) > kLongestHeader)
    throw Error("it is longer than {}", format_byte_size(kLongestHeader));
  require_shallow_json(text);
  std::string json;
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const bool is_string = text[at] == '"';
    end = is_string ? end_of_string(text, at)
                    : std::clamp(text.find_first_of("[]{},:\" \t\r\n", at),
                                 at + 1, text.size());
    const std::string_view word = text.substr(at, end - at);
    json += is_string ? std::string(word) : standard_word(word);
  }
  return json;
}

}  // namespace optape
