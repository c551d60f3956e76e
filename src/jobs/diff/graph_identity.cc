#include "jobs/diff/graph_identity.h"

#include <nlohmann/json.hpp>
#include <set>

#include "core/text.h"
#include "tape/hash.h"

namespace optape {
namespace {

using Json = nlohmann::json;

// Puts each node's hash in place of its number, and drops types and devices.
void normalize(Json& value, const std::vector<uint64_t>& hashes) {
  if (value.contains("node")) {
    value["node"] = hashes.at(value["node"].get<size_t>());
  } else if (value.size() == 1 &&
             (value.contains("dtype") || value.contains("device")) &&
             value.front().is_string()) {
    value = nullptr;
  } else if (value.is_structured()) {
    for (Json& item : value) normalize(item, hashes);
  }
}

// One hash for each distinct value that the graph computes.
std::set<uint64_t> values_of(std::string_view text) {
  constexpr int kDeepest = 32;
  Json graph = Json::parse(text, [](int depth, auto /*event*/, auto& /*part*/) {
    return depth < kDeepest;
  });
  std::vector<uint64_t> hashes;
  uint64_t inputs = 0;
  for (Json& node : graph.at("nodes")) {
    node.erase("dtypes");
    normalize(node, hashes);
    if (node.contains("input"))
      hashes.push_back(inputs++);
    else if (contains({"prims.convert_element_type.default",
                       "prims.device_put.default", "aten._to_copy.default",
                       "aten.clone.default"},
                      node.at("op").get<std::string>()))
      hashes.push_back(node.at("args").at(0).at("node"));
    else
      hashes.push_back(checksum(bytes_of(node.dump())));
  }
  normalize(graph.at("outputs"), hashes);
  hashes.push_back(checksum(bytes_of(graph.at("outputs").dump())));
  return {hashes.begin(), hashes.end()};
}

std::string graph_of(const Call& call) {
  const Value* value = find_argument(call.arguments, "region.graph");
  const auto* stored = value ? value->get_if<TensorValue>() : nullptr;
  if (stored == nullptr || !stored->absent.empty()) return {};
  const Tensor bytes =
      (stored->data.defined() ? stored->data : stored->fetch()).contiguous();
  return {reinterpret_cast<const char*>(bytes.data()),
          static_cast<size_t>(bytes.byte_count())};
}

}  // namespace

bool have_same_graph(const Call& a, const Call& b) {
  const std::string one = graph_of(a);
  const std::string other = graph_of(b);
  try {
    return one.empty() || other.empty() || one == other ||
           values_of(one) == values_of(other);
  } catch (const std::exception&) {
    return false;  // Judging the call says what is wrong with its graph.
  }
}

}  // namespace optape
