#include "oracle/walk.h"

#include <algorithm>

#include "core/error.h"
#include "oracle/arithmetic.h"
#include "oracle/node.h"

namespace optape {
namespace {

class Walker {
 public:
  Walker(const Graph& graph, const Arguments& arguments,
         const Substitutions& substitutions, GraphRun& run, int depth)
      : graph_(graph),
        substitutions_(substitutions),
        run_(run),
        depth_(depth),
        last_use_(graph.nodes.size(), kUnused),
        values_(graph.nodes.size()),
        is_of_data_(graph.nodes.size()) {
    for (const Argument& argument : arguments) {
      for (Argument& leaf : leaves_of(argument))
        leaves_[leaf.name] = std::move(leaf.value);
    }
  }

  void run(const std::vector<NodeResult>& wanted, const WalkHooks& hooks) {
    std::multimap<int64_t, size_t> deliveries;
    for (size_t i = 0; i < wanted.size(); ++i) {
      deliveries.emplace(wanted[i].node, i);
      last_use_.at(wanted[i].node) = wanted[i].node;
    }
    find_last_uses();
    for (int64_t number = 0; number < std::ssize(graph_.nodes); ++number) {
      if (last_use_[number] == kUnused) continue;
      if (hooks.inspect) {
        hooks.inspect(number,
                      [&](NodeResult used) { return elements_of(at(used)); });
      }
      compute(number);
      const auto [first, end] = deliveries.equal_range(number);
      for (auto one = first; one != end; ++one)
        hooks.deliver(one->second, elements_of(at(wanted[one->second])));
      for (const NodeResult used : uses_of(graph_.nodes[number])) {
        if (last_use_[used.node] == number) values_[used.node].clear();
      }
      if (last_use_[number] == number) values_[number].clear();
    }
  }

 private:
  static constexpr int64_t kUnused = -1;

  const Tensor* substitute(int64_t node, NodeResult used) const {
    const auto own = substitutions_.operands.find(node);
    if (own == substitutions_.operands.end()) return nullptr;
    const auto found = own->second.find(used);
    return found == own->second.end() ? nullptr : &found->second;
  }

  void find_last_uses() {
    for (int64_t number = std::ssize(graph_.nodes); number-- > 0;) {
      if (last_use_[number] == kUnused ||
          substitutions_.results.contains(number))
        continue;
      for (const NodeResult used : uses_of(graph_.nodes[number])) {
        if (substitute(number, used) == nullptr)
          last_use_[used.node] = std::max(last_use_[used.node], number);
      }
    }
  }

  Value at(NodeResult used) const {
    const List& results = values_[used.node];
    return used.output < std::ssize(results) ? results[used.output] : Value();
  }

  static Value typed(const Tensor& tensor, std::optional<DType> dtype) {
    if (!tensor.defined()) return {};
    TensorValue value = TensorValue::of(tensor);
    // A rule's indices and flags keep their own type.
    if (dtype && !(is_integral(*dtype) && is_integral(tensor.dtype())))
      value.dtype = *dtype;
    return {std::move(value)};
  }

  Value input_named(const std::string& name) const {
    const auto found = leaves_.find(name);
    if (found == leaves_.end())
      throw InvalidCall("its graph reads `{}`, which the call lacks", name);
    const auto* tensor = found->second.get_if<TensorValue>();
    if (tensor != nullptr && !tensor->absent.empty() &&
        tensor->absent != TensorValue::kUnneeded)
      throw Unsupported("`{}` has no data: {}", name, tensor->absent);
    return found->second;
  }

  void compute(int64_t number) {
    const Graph::Node& node = graph_.nodes[number];
    if (node.op.empty()) {
      values_[number] = {input_named(node.input)};
      const auto* tensor = values_[number][0].get_if<TensorValue>();
      is_of_data_[number] = tensor != nullptr && is_float(tensor->dtype);
      return;
    }
    const auto given = substitutions_.results.find(number);
    Tensors results =
        given != substitutions_.results.end()
            ? given->second
            : evaluate_node(call_of(number), node.dtypes, run_, depth_);
    for (size_t i = 0; i < results.size(); ++i) {
      const std::optional<DType> dtype =
          i < node.dtypes.size() ? node.dtypes[i] : std::nullopt;
      // Coordinates and other constants are not narrowed, only data.
      if (run_.conditions.narrows_intermediates && is_of_data_[number] &&
          dtype == DType::kF32 && depth_ > 0 && results[i].defined())
        results[i] = Arithmetic(run_, *dtype).narrowed(results[i]).value;
      values_[number].push_back(typed(results[i], dtype));
    }
  }

  Call call_of(int64_t number) {
    const Graph::Node& node = graph_.nodes[number];
    Call call;
    call.op = node.op;
    call.written = node.written;
    call.arguments = node.arguments;
    for (Argument& argument : call.arguments) {
      for_each_leaf(argument.value, [&](Value& leaf) {
        const auto* reference = leaf.get_if<NodeResult>();
        if (reference == nullptr) return;
        const NodeResult used = *reference;
        const Tensor* recorded = substitute(number, used);
        leaf =
            recorded != nullptr ? Value{TensorValue::of(*recorded)} : at(used);
        if (is_of_data_[used.node]) is_of_data_[number] = true;
      });
    }
    return call;
  }

  const Graph& graph_;
  const Substitutions& substitutions_;
  GraphRun& run_;
  int depth_;
  std::map<std::string, Value, std::less<>> leaves_;
  Shape last_use_;
  std::vector<List> values_;
  std::vector<bool> is_of_data_;  // It depends on a float input.
};

}  // namespace

std::vector<NodeResult> uses_of(const Graph::Node& node) {
  std::vector<NodeResult> uses;
  for (const Argument& argument : node.arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      if (const auto* used = leaf.get_if<NodeResult>()) uses.push_back(*used);
    });
  }
  return uses;
}

void walk(const Graph& graph, const Arguments& arguments,
          const std::vector<NodeResult>& wanted,
          const Substitutions& substitutions, const WalkHooks& hooks,
          GraphRun& run, int depth) {
  Walker(graph, arguments, substitutions, run, depth).run(wanted, hooks);
}

Tensors evaluate_outputs(const Graph& graph, const Arguments& arguments,
                         GraphRun& run, int depth) {
  Tensors outputs(graph.outputs.size());
  std::vector<NodeResult> wanted;
  std::vector<size_t> places;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto* result = graph.outputs[i].get_if<NodeResult>()) {
      wanted.push_back(*result);
      places.push_back(i);
    }
  }
  const auto deliver = [&](size_t i, const Tensor& value) {
    outputs[places[i]] = value;
  };
  walk(graph, arguments, wanted, {}, {deliver}, run, depth);
  return outputs;
}

}  // namespace optape
