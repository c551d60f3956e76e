#pragma once

#include <functional>
#include <map>
#include <vector>

#include "oracle/run.h"

// One run through a graph, node by node. It computes only what the wanted
// values need, and frees each result after its last use.

namespace optape {

// Values on record that take the place of computed ones.
struct Substitutions {
  // By node: what it reads in place of an earlier node's result.
  std::map<int64_t, std::map<NodeResult, Tensor>> operands;
  std::map<int64_t, Tensors> results;
};

struct WalkHooks {
  using Lookup = std::function<Tensor(NodeResult)>;

  // Gets each wanted value as soon as it is computed. It may be undefined.
  std::function<void(size_t wanted, const Tensor&)> deliver;
  // Called before each node, and may add substitutions for that node.
  std::function<void(int64_t node, const Lookup&)> inspect = nullptr;
};

// `arguments` are those of the call, whose leaves the graph's inputs name.
void walk(const Graph& graph, const Arguments& arguments,
          const std::vector<NodeResult>& wanted,
          const Substitutions& substitutions, const WalkHooks& hooks,
          GraphRun& run, int depth = 0);

// The graph's outputs. Those that are not computed are undefined.
Tensors evaluate_outputs(const Graph& graph, const Arguments& arguments,
                         GraphRun& run, int depth);

// The results of earlier nodes that a node uses, in the order of its arguments.
std::vector<NodeResult> uses_of(const Graph::Node& node);

}  // namespace optape
