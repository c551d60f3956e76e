// SGLang's logger flattens every value. A list under the key K leaves its items
// under K_0, K_1 and so on, a dict leaves them under K_NAME, and K__container
// says which of the two it was. Tensors are only in the tensor file.

#include <set>

#include "core/error.h"
#include "core/text.h"
#include "tools/dumps/record.h"

namespace optape {
namespace {

constexpr std::string_view kContainer = "__container";

// Puts the values of a call's inputs or outputs together again.
class Unflattener {
 public:
  Unflattener(const Json& record, const std::string& side)
      : flat_(record.value(side + "_metadata", Json::object())),
        tensors_(record.value(side + "_tensor_keys", std::set<std::string>())) {
  }

  // The values that are within no other.
  Json outermost() {
    std::set<std::string> keys;
    for (const auto& item : flat_.items()) {
      const std::string& key = item.key();
      keys.insert(key.ends_with(kContainer)
                      ? key.substr(0, key.size() - kContainer.size())
                      : key);
    }
    Json values = Json::object();
    // A container sorts before its items, so it takes them first.
    for (const std::string& key : keys) {
      if (!taken_.contains(key)) values[key] = take(key, 0);
    }
    return values;
  }

 private:
  Json take(const std::string& key, int depth) {
    if (!taken_.insert(key).second || depth > Value::kMaxDepth)
      throw Error("'{}' stands for two values, or is nested too deeply", key);
    if (tensors_.contains(key)) return {{"tensor_key", key}};
    const auto container = flat_.find(key + std::string(kContainer));
    if (container == flat_.end()) return flat_.at(key);
    Json items = Json::array();
    for (const std::string& name : container->value("keys", Words()))
      items.push_back(
          {{"key", name},
           {"value", take(fmt::format("{}_{}", key, name), depth + 1)}});
    for (int64_t i = 0; i < container->value("length", int64_t{0}); ++i)
      items.push_back(take(fmt::format("{}_{}", key, i), depth + 1));
    return {{"type", container->at("type")}, {"items", items}};
  }

  Json flat_;
  std::set<std::string> tensors_;
  std::set<std::string> taken_;
};

// The other loggers give each result of a tuple a key of its own.
Json spread_tuple(const Json& outputs) {
  const Json result = outputs.value("result", Json());
  if (!result.is_object() || result.value("type", "") != "tuple")
    return outputs;
  Json spread = Json::object();
  for (const Json& item : result["items"]) {
    const std::string key = fmt::format("result_{}", spread.size());
    spread[key] = item;
  }
  return spread;
}

// The name is "module.function" or "module.Class.method". The logger cuts
// "sglang." from the front of a module, unless it was given the name.
std::pair<std::string, std::string> module_and_function(
    const std::string& name) {
  Words parts = split(name, '.');
  const size_t count = parts.size();
  const bool is_method =
      count > 1 &&
      std::isupper(static_cast<unsigned char>(parts[count - 2][0])) != 0;
  const Words function(parts.end() - (is_method ? 2 : 1), parts.end());
  parts.resize(count - function.size());
  if (parts.empty() ||
      contains({"srt", "jit_kernel", "multimodal_gen"}, parts[0]))
    parts.insert(parts.begin(), "sglang");
  return {join(parts, "."), join(function, ".")};
}

}  // namespace

Json from_sglang_record(const Json& record) {
  Json usual = record;
  const auto [module, function] =
      module_and_function(record.at("function_name").get<std::string>());
  usual["module"] = module;
  usual["function_name"] = function;
  usual["input_metadata"] = Unflattener(record, "input").outermost();
  usual["output_metadata"] =
      spread_tuple(Unflattener(record, "output").outermost());
  for (const char* keys : {"input_tensor_keys", "output_tensor_keys"})
    usual["tensor_info"][keys] = record.value(keys, Json::array());
  if (record.contains("exception"))
    usual["exception"] =
        fmt::format("{}: {}", record["exception"].value("type", ""),
                    record["exception"].value("message", ""));
  return usual;
}

}  // namespace optape
