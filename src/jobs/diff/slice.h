#pragma once

#include <map>
#include <set>

#include "jobs/diff/plan.h"

namespace optape {

// Fetches the elements, unless they are there.
const Tensor& loaded(TensorValue& tensor);

// The calls that lead to some tensors of a run, as a graph. It starts from the
// values that the other run has too, and from those that no call made.
class Slice {
 public:
  // What the graph gets in place of a write that has a partner. Undefined for
  // the recorded value.
  using StandIn = std::function<Tensor(int64_t write)>;

  Slice(const Plan& plan, size_t side, StandIn stand_in)
      : plan_(plan),
        side_(side),
        outline_(*plan.outlines.at(side)),
        stand_in_(std::move(stand_in)) {}

  // Throws Unsupported if a call on the way has no formula, and DamagedData.
  NodeResult add(const Spot& spot);
  NodeResult add_node(std::string op, Arguments arguments, DType dtype);
  DType dtype_of(NodeResult value) const;

  Graph graph;
  Arguments inputs;  // Their elements may be unread.
  // The places among those of weights and data, with the names that calls gave.
  std::map<size_t, std::string> leaves;
  bool computes = false;  // It has more than copies.

 private:
  struct Part {
    int64_t write;
    TensorValue tensor;
    bool is_start;
  };

  // The spot's reader is the call of this graph that wants the tensor.
  NodeResult read(TensorValue tensor, const std::string& name,
                  const Spot& spot);
  std::vector<Part> parts_of(TensorValue& tensor, const Spot& spot) const;
  NodeResult assemble(const TensorValue& tensor, std::vector<Part>& parts);
  int64_t append(Graph::Node node);
  NodeResult input(TensorValue tensor);
  NodeResult leaf(TensorValue tensor, const std::string& name);
  NodeResult result_of(int64_t write);
  std::vector<NodeResult> add_call(int64_t entry);
  std::vector<NodeResult> add_stored_graph(const Call& call,
                                           const Arguments& operands);

  const Plan& plan_;
  size_t side_;
  const Outline& outline_;
  StandIn stand_in_;
  std::map<std::pair<int64_t, Shape>, NodeResult> reads_;
  std::map<int64_t, std::vector<NodeResult>> calls_;
  std::set<int64_t> varying_;  // Nodes that depend on a float or on a stand-in.
  int depth_ = 0;
};

}  // namespace optape
