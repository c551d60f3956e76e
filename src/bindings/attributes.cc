#include "bindings/attributes.h"

#include "core/error.h"

namespace optape {
namespace {

Value parse_scalar(std::string_view text) {
  if (text == "true" || text == "True") return {true};
  if (text == "false" || text == "False") return {false};
  if (text == "None" || text == "null") return {};
  if (const auto integer = parse_integer(text)) return {*integer};
  if (const auto real = parse_real(text)) return {*real};
  return {std::string(text)};
}

}  // namespace

Argument parse_attribute(const std::string& name, const std::string& text) {
  if (const std::optional<DType> dtype = find_dtype(text);
      dtype && name.ends_with("dtype")) {
    return {name, {Symbol{"dtype", std::string(info(*dtype).long_name)}}};
  }
  if (!text.starts_with('[') || !text.ends_with(']'))
    return {name, parse_scalar(text)};
  List items;
  for (const std::string& item :
       split(replace_all(text.substr(1, text.size() - 2), ",", " "), ' ')) {
    if (!item.empty()) items.push_back(parse_scalar(item));
  }
  return {name, {items}};
}

bool parse_switch(const std::string& name, const std::string& text) {
  if (contains({"", "true", "1"}, lower_case(text))) return true;
  if (contains({"false", "0"}, lower_case(text))) return false;
  throw UsageError("{} is '{}'; it may be true or false", name, text);
}

}  // namespace optape
