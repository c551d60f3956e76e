#include "jobs/diff/graph_identity.h"

#include <nlohmann/json.hpp>
#include <set>

#include "core/call_json.h"
#include "core/limits.h"
#include "core/text.h"
#include "tape/hash.h"

namespace optape {
namespace {

// Puts each node's hash in place of its number, and removes types, devices and
// source lines. It reads the JSON itself, so that it suits every version.
void normalize(Json& json, const std::vector<uint64_t>& hashes) {
  if (json.is_object() && json.contains("node")) {
    Json& used = json["node"];
    Json& number = used.is_array() ? used.at(0) : used;
    number = hashes.at(number.get<size_t>());
  } else if (json.is_structured()) {
    for (const char* key : {"dtype", "dtypes", "device", "line"}) {
      if (json.is_object()) json.erase(key);
    }
    for (Json& item : json) normalize(item, hashes);
  }
}

// One hash for each distinct value that the graph computes.
std::set<uint64_t> values_of(const std::string& text) {
  require_shallow_json(text);
  Json graph = Json::parse(text);
  std::vector<uint64_t> hashes;
  uint64_t inputs = 0;
  for (Json& node : graph.at("nodes")) {
    normalize(node, hashes);
    if (node.contains("input")) {
      hashes.push_back(inputs++);
    } else if (contains({"prims.convert_element_type.default",
                         "prims.device_put.default", "aten._to_copy.default",
                         "aten.clone.default"},
                        node.at("op").get<std::string>())) {
      const Json& copied =
          node.at(node.contains("args") ? "args" : "arguments").front();
      hashes.push_back(copied.at("node").front().get<uint64_t>());
    } else {
      hashes.push_back(checksum(bytes_of(dump(node))));
    }
  }
  normalize(graph.at("outputs"), hashes);
  hashes.push_back(checksum(bytes_of(dump(graph["outputs"]))));
  return {hashes.begin(), hashes.end()};
}

}  // namespace

bool have_same_graph(const Call& a, const Call& b) {
  // A function's reference is not what the program ran.
  if (!a.traced || !b.traced || a.invocation) return true;
  try {
    const std::string one = a.traced->graph_json();
    const std::string other = b.traced->graph_json();
    return one.empty() || other.empty() || values_of(one) == values_of(other);
  } catch (const std::exception&) {
    return false;  // Judging the call says what is wrong with its graph.
  }
}

}  // namespace optape
