#pragma once

#include <optional>
#include <string>
#include <vector>

#include "oracle/walk.h"

// Compiled code calls libraries for its products, and their operands are on the
// tape. Each one that the graph also has is a cut: the value is judged there,
// and the graph goes on from the recorded one. So rounding does not pile up
// with depth, and a wrong value is found beside the kernel that made it.

namespace optape {

struct Cut {
  int64_t user;  // The node that reads the value.
  NodeResult source;
  Tensor exact;
  Tensor recorded;  // In the shape of `exact`.
  std::string kernel;
};

class CutFinder {
 public:
  CutFinder(const Graph& graph, const std::vector<InnerCall>& calls);

  // Finds the recorded call that a node stands for, during the exact run.
  // Returns the new cuts that are to be judged. Throws Unsupported for a custom
  // operator that has none.
  std::vector<Cut> inspect(int64_t node, const WalkHooks::Lookup& lookup);

  const Substitutions& substitutions() const { return substitutions_; }
  // The first operand that looked nothing like the recorded one in its place.
  // That is no fault by itself, since a compiler may rewrite a product.
  const std::optional<Cut>& first_stray() const { return first_stray_; }

 private:
  // One way to read a recorded operand, and a sample of its elements.
  struct Reading {
    size_t operand;
    Tensor tensor;
    std::vector<double> sample;
  };
  struct Match {
    double distance = 2;
    const Reading* reading = nullptr;  // Null for an input of the graph.
  };
  struct Operand {
    NodeResult source;
    Tensor value;
    std::vector<double> sample;
  };

  Match match(const Operand& operand, size_t call) const;
  std::vector<Cut> inspect_product(int64_t node,
                                   const WalkHooks::Lookup& lookup);
  std::vector<Cut> inspect_custom(int64_t node,
                                  const WalkHooks::Lookup& lookup);

  const Graph& graph_;
  const std::vector<InnerCall>& calls_;
  std::vector<std::vector<Reading>> readings_;
  std::vector<bool> is_taken_;
  Substitutions substitutions_;
  std::vector<std::pair<NodeResult, const std::byte*>> judged_;
  std::optional<Cut> first_stray_;
};

// Gives each `optape.rand` node its seed from the recorded calls. Throws
// Unsupported unless there is exactly one for each.
void add_seeds(Graph& graph, const std::vector<InnerCall>& calls);

// The node that a value is a view of, which may be the value's own.
const Graph::Node& base_of(const Graph& graph, NodeResult value);

// Whether a generated kernel does not compute this node: a product, or a custom
// operator.
bool is_library_call(const Graph::Node& node);

}  // namespace optape
