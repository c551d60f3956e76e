#include "report/template.h"

#include <map>
#include <mustache.hpp>
#include <nlohmann/json.hpp>

#include "core/text.h"

namespace optape {
namespace {

using Data = kainjow::mustache::data;

Data data_of(const Json& json) {
  if (json.is_structured()) {
    Data all(json.is_array() ? Data::type::list : Data::type::object);
    for (const auto& [key, item] : json.items()) {
      if (json.is_array())
        all.push_back(data_of(item));
      else
        all.set(key, data_of(item));
    }
    return all;
  }
  if (json.is_number()) return json.dump();
  if (!json.is_string()) return json.is_boolean() && json.get<bool>();
  const auto& text = json.get_ref<const std::string&>();
  return text.empty() ? Data(false) : Data(printable_lines(text));
}

}  // namespace

std::string render(std::string_view asset, const Json& data) {
  thread_local std::map<const char*, kainjow::mustache::mustache> parsed;
  auto found = parsed.find(asset.data());
  if (found == parsed.end())
    found = parsed.emplace(asset.data(), std::string(asset)).first;
  return found->second.render(data_of(data));
}

}  // namespace optape
