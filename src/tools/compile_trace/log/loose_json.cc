#include "tools/compile_trace/log/loose_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/limits.h"
#include "core/python_text.h"

namespace optape {
namespace {

// Works on the tokens, so that numbers keep their digits. It validates nothing
// but the depth.
std::optional<std::string> respaced(std::string_view text, int indent) {
  std::string result;
  result.reserve(text.size());
  int depth = 0;
  const auto new_line = [&] {
    if (indent >= 0) result.append("\n").append(depth * indent, ' ');
  };
  for (size_t at = 0, end = 0; at < text.size(); at = end) {
    const char first = text[at];
    end = at + 1;
    if (first == '{' || first == '[') {
      if (++depth > kDeepestJson) return std::nullopt;
      result += first;
      new_line();
    } else if (first == '}' || first == ']') {
      if (--depth < 0) return std::nullopt;
      result.resize(result.find_last_not_of(" \n") + 1);
      if (result.back() != '{' && result.back() != '[') new_line();
      result += first;
    } else if (first == ',') {
      result += ',';
      new_line();
    } else if (first == ':') {
      result += indent >= 0 ? ": " : ":";
    } else if (first == '"') {
      end = end_of_string(text, at);
      result += text.substr(at, end - at);
    } else if (first != ' ' && first != '\n' && first != '\t' &&
               first != '\r') {
      end = std::min(text.find_first_of(",:]}", at), text.size());
      const std::string_view word = trim(text.substr(at, end - at));
      const char* quote =
          word == "NaN" || word == "Infinity" || word == "-Infinity" ? "\""
                                                                     : "";
      result.append(quote).append(word).append(quote);
    }
  }
  return result;
}

}  // namespace

std::optional<std::string> reformat_json(std::string_view text, int indent) {
  std::optional<std::string> result = respaced(text, indent);
  if (result && !Json::accept(*result)) result.reset();
  return result;
}

Json parse_loosely(std::string_view text) {
  const std::optional<std::string> standard = respaced(text, -1);
  Json json = standard ? Json::parse(*standard, nullptr, false) : Json();
  if (json.is_discarded()) json = nullptr;
  return json;
}

const Json& member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found != object.end() ? *found : null;
}

std::string text_at(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

double number_at(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_number() ? std::clamp(value.get<double>(), -1e18, 1e18) : 0;
}

int64_t integer_at(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_number_integer() ? value.get<int64_t>() : 0;
}

Words words_of(const Json& array) {
  Words words;
  if (!array.is_array()) return words;
  for (const Json& item : array) words.push_back(plain_text(item));
  return words;
}

std::string plain_text(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  return value.is_null() ? "" : dump(value);
}

}  // namespace optape
