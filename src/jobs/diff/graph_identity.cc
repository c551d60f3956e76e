#include "jobs/diff/graph_identity.h"

#include <nlohmann/json.hpp>
#include <set>

#include "core/call_json.h"
#include "core/text.h"
#include "tape/hash.h"

namespace optape {
namespace {

// Hashes values with each node's hash in place of its number, and without types
// and devices.
uint64_t hash_values(Value values, const std::vector<uint64_t>& nodes) {
  for_each_leaf(values, [&](Value& leaf) {
    const auto* symbol = leaf.get_if<Symbol>();
    if (auto* result = leaf.get_if<NodeResult>())
      result->node = static_cast<int64_t>(nodes.at(result->node));
    else if (symbol != nullptr && contains({"dtype", "device"}, symbol->kind))
      leaf = {};
  });
  return checksum(bytes_of(dump(to_json(values))));
}

// One hash for each distinct value that the graph computes.
std::set<uint64_t> values_of(const Graph& graph) {
  std::vector<uint64_t> hashes;
  uint64_t inputs = 0;
  for (const Graph::Node& node : graph.nodes) {
    List parts = {{node.op}, {node.arguments}};
    for (const auto& [name, value] : node.keywords)
      parts.push_back({List{{name}, value}});
    if (node.op.empty())
      hashes.push_back(inputs++);
    else if (contains({"prims.convert_element_type.default",
                       "prims.device_put.default", "aten._to_copy.default",
                       "aten.clone.default"},
                      node.op))
      hashes.push_back(
          hashes.at(std::get<NodeResult>(node.arguments.at(0).content).node));
    else
      hashes.push_back(hash_values({parts}, hashes));
  }
  hashes.push_back(hash_values({graph.outputs}, hashes));
  return {hashes.begin(), hashes.end()};
}

}  // namespace

bool have_same_graph(const Call& a, const Call& b) {
  if (!a.compiled || !b.compiled) return true;
  try {
    const std::optional<Graph> one = a.compiled->graph();
    const std::optional<Graph> other = b.compiled->graph();
    return !one || !other || values_of(*one) == values_of(*other);
  } catch (const std::exception&) {
    return false;  // Judging the call says what is wrong with its graph.
  }
}

}  // namespace optape
