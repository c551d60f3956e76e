#include "jobs/diff/slice.h"

#include <algorithm>
#include <cstring>

#include "bindings/aten/aten.h"
#include "bindings/aten/unwritten.h"
#include "core/call_json.h"
#include "core/error.h"
#include "oracle/rules.h"
#include "oracle/walk.h"
#include "verify/graph_references.h"
#include "verify/verifier.h"

namespace optape {
namespace {

// Each level takes stack, and a longer chain has a budget too wide to use.
constexpr int kDeepestSlice = 1200;

Shape layout_of(const TensorValue& tensor, int64_t origin = 0) {
  return concatenate(concatenate({tensor.offset - origin}, tensor.shape),
                     tensor.strides);
}

Value list_of(const Shape& numbers) {
  List list;
  for (const int64_t number : numbers) list.push_back({number});
  return {std::move(list)};
}

bool is_dense(const TensorValue& tensor) {
  return end_of(tensor) - tensor.offset == element_count(tensor.shape);
}

bool covers(const TensorValue& part, const TensorValue& tensor) {
  return layout_of(part) == layout_of(tensor) ||
         (is_dense(part) && part.offset <= tensor.offset &&
          end_of(part) >= end_of(tensor));
}

bool has_formula(const std::string& op) {
  return is_aten(op) || find_rule(op) != nullptr;
}

// The stretch of a buffer that some tensors lie in.
struct BufferStretch {
  int64_t begin = INT64_MAX;
  int64_t end = 0;

  void include(const TensorValue& tensor) {
    begin = std::min(begin, tensor.offset);
    end = std::max(end, end_of(tensor));
  }
  Tensor window(const Tensor& memory, const TensorValue& tensor) const {
    return memory.strided(tensor.shape, tensor.strides, tensor.offset - begin);
  }
};

template <typename Parts>
BufferStretch stretch_of(const TensorValue& tensor, const Parts& parts) {
  BufferStretch stretch;
  stretch.include(tensor);
  for (const auto& part : parts) stretch.include(part.tensor);
  return stretch;
}

// What `tensor` would hold if each part had these values, the oldest first.
template <typename Parts>
Tensor overlaid(const TensorValue& tensor, const Parts& parts,
                const Tensors& values) {
  if (parts.size() == 1 && layout_of(parts[0].tensor) == layout_of(tensor))
    return values[0];
  const BufferStretch stretch = stretch_of(tensor, parts);
  const bool is_mixed = std::ranges::count(values, values[0].dtype(),
                                           &Tensor::dtype) < std::ssize(values);
  const Tensor memory = Tensor::full(is_mixed ? DType::kF64 : values[0].dtype(),
                                     {stretch.end - stretch.begin}, 0);
  for (size_t i = 0; i < parts.size(); ++i)
    stretch.window(memory, parts[i].tensor).copy_from(values[i]);
  return stretch.window(memory, tensor);
}

}  // namespace

const Tensor& loaded(TensorValue& tensor) {
  if (!tensor.data.defined() && !tensor.fetch)
    throw Unsupported("a tensor has no data: {}", tensor.absent);
  if (!tensor.data.defined()) tensor.data = tensor.fetch();
  return tensor.data;
}

NodeResult Slice::add(const Spot& spot) {
  return read(tensor_at(outline_, spot), "input",
              {spot.write, kNothing, 0, spot.is_judged()});
}

NodeResult Slice::add_node(std::string op, Arguments arguments, DType dtype) {
  return {append({.op = std::move(op),
                  .arguments = std::move(arguments),
                  .dtypes = {dtype}}),
          0};
}

int64_t Slice::append(Graph::Node node) {
  const int64_t number = std::ssize(graph.nodes);
  for (const NodeResult used : uses_of(node)) {
    if (varying_.contains(used.node)) varying_.insert(number);
  }
  graph.nodes.push_back(std::move(node));
  return number;
}

DType Slice::dtype_of(NodeResult value) const {
  return optape::dtype_of(graph, value, inputs).value_or(DType::kF32);
}

NodeResult Slice::input(TensorValue tensor) {
  const std::string name = std::to_string(inputs.size());
  if (!is_integral(tensor.dtype) || tensor.storage == 0)
    varying_.insert(std::ssize(graph.nodes));
  graph.nodes.push_back({.op = "", .input = name, .shape = tensor.shape});
  inputs.push_back({name, {std::move(tensor)}});
  return {std::ssize(graph.nodes) - 1, 0};
}

NodeResult Slice::leaf(TensorValue tensor, const std::string& name) {
  leaves[inputs.size()] = name;
  return input(std::move(tensor));
}

// The writes that make up a tensor, the oldest first. An address may have a new
// owner, and code may write unseen, so there are none unless the bytes agree.
std::vector<Slice::Part> Slice::parts_of(TensorValue& tensor,
                                         const Spot& spot) const {
  std::vector<Part> parts;
  for (int64_t at = spot.write; at != kNothing;
       at = outline_.writes[at].previous) {
    const Write& own = outline_.writes[at];
    const bool is_start = plan_.starts_at(side_, at, spot.reader) &&
                          !(spot.is_of_gap && at == spot.write);
    if (own.is_mark && !is_start) continue;
    if (!is_start && !plan_.looks_behind(side_, own.owner)) break;
    Part part{at, outline_.tensor(at), is_start};
    if (!part.tensor.region.empty())
      throw Unsupported("only a part of a large tensor is on the tape");
    if (part.tensor.dtype != tensor.dtype) break;
    if (part.tensor.offset >= end_of(tensor) ||
        end_of(part.tensor) <= tensor.offset)
      continue;
    parts.push_back(std::move(part));
    if (covers(parts.back().tensor, tensor)) break;
  }
  std::ranges::reverse(parts);
  if (parts.empty() || (parts.size() == 1 && tensor.digest != 0 &&
                        parts[0].tensor.digest == tensor.digest &&
                        covers(parts[0].tensor, tensor)))
    return parts;
  Tensors values;
  for (Part& part : parts) values.push_back(loaded(part.tensor));
  const Tensor expected = overlaid(tensor, parts, values).contiguous();
  if (std::memcmp(expected.data(), loaded(tensor).contiguous().data(),
                  expected.byte_count()) != 0)
    parts.clear();
  return parts;
}

NodeResult Slice::read(TensorValue tensor, const std::string& name,
                       const Spot& spot) {
  const bool is_plain =
      tensor.region.empty() && element_count(tensor.shape) > 0 &&
      std::ranges::all_of(tensor.strides,
                          [](int64_t stride) { return stride >= 0; });
  if (spot.write == kNothing || !is_plain) return leaf(std::move(tensor), name);
  const bool is_start =
      plan_.starts_at(side_, spot.write, spot.reader) && !spot.is_of_gap;
  const std::pair key(spot.write,
                      concatenate(layout_of(tensor), {is_start ? 1 : 0}));
  if (const auto found = reads_.find(key); found != reads_.end())
    return found->second;
  std::vector<Part> parts = parts_of(tensor, spot);
  NodeResult value =
      parts.empty() ? leaf(tensor, name) : assemble(tensor, parts);
  // Indices that follow from unchanged indices are as recorded. On their way
  // they may be floats, whose simulated rounding would spoil them.
  if (is_integral(tensor.dtype) && !spot.is_of_gap &&
      !varying_.contains(value.node))
    value = input(std::move(tensor));
  return reads_[key] = value;
}

NodeResult Slice::assemble(const TensorValue& tensor,
                           std::vector<Part>& parts) {
  Tensors values;
  for (const Part& part : parts)
    values.push_back(part.is_start ? stand_in_(part.write) : Tensor());
  const bool is_given = std::ranges::all_of(parts, &Part::is_start);
  if (is_given && std::ranges::none_of(values, &Tensor::defined))
    return input(tensor);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i].is_start && !values[i].defined())
      values[i] = loaded(parts[i].tensor);
  }
  if (is_given) return input(TensorValue::of(overlaid(tensor, parts, values)));
  if (parts.size() == 1 && layout_of(parts[0].tensor) == layout_of(tensor))
    return result_of(parts[0].write);
  const BufferStretch stretch = stretch_of(tensor, parts);
  List nodes;
  List layouts;
  for (size_t i = 0; i < parts.size(); ++i) {
    nodes.push_back({values[i].defined() ? input(TensorValue::of(values[i]))
                                         : result_of(parts[i].write)});
    layouts.push_back(list_of(layout_of(parts[i].tensor, stretch.begin)));
  }
  const NodeResult memory = add_node("optape.overlay",
                                     {{"parts", {nodes}},
                                      {"layouts", {layouts}},
                                      {"size", {stretch.end - stretch.begin}}},
                                     tensor.dtype);
  return add_node("optape.window",
                  {{"self", {memory}},
                   {"layout", list_of(layout_of(tensor, stretch.begin))}},
                  tensor.dtype);
}

NodeResult Slice::result_of(int64_t write) {
  const Write& own = outline_.writes[write];
  if (!calls_.contains(own.owner)) {
    if (++depth_ > kDeepestSlice)
      throw Unsupported("more than {} calls in a row lead to it",
                        kDeepestSlice);
    calls_[own.owner] = add_call(own.owner);
    --depth_;
  }
  const std::vector<NodeResult>& results = calls_.at(own.owner);
  if (own.leaf >= std::ssize(results) || results[own.leaf].node == kNothing)
    throw Unsupported("the graph of a call does not give all of its outputs");
  return results[own.leaf];
}

std::vector<NodeResult> Slice::add_call(int64_t entry) {
  Call call = outline_.call(entry);
  if (call.role != Role::kCompute || !(call.traced || has_formula(call.op)))
    throw Unsupported("{} has no formula", call.op);
  computes |= !outline_.entries[entry].is_copy;
  // The indices into a part of a large tensor are valid for that part alone.
  bool has_region = false;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    has_region |= !tensor.region.empty();
  });
  if (const std::optional<Judgement> obstacle =
          has_region ? Verifier::prepare(call) : std::nullopt)
    throw Unsupported("{}", obstacle->reason);
  const Shape& reads = outline_.entries[entry].reads;
  const Arguments listed = tensors_read_by(without_unwritten(call));
  Arguments operands;
  for (size_t i = 0; i < listed.size(); ++i) {
    const TensorValue& tensor = *listed[i].value.get_if<TensorValue>();
    if (tensor.absent != TensorValue::kUnneeded)
      operands.push_back(
          {listed[i].name,
           {read(tensor, listed[i].name,
                 {has_region ? kNothing : reads.at(i), entry})}});
  }
  if (call.traced) return add_stored_graph(call, operands);
  Graph::Node node{
      .op = call.op, .arguments = call.arguments, .written = call.written};
  for (Argument& argument : node.arguments) {
    const Arguments names = leaves_of(argument);
    size_t next = 0;
    for_each_leaf(argument.value, [&](Value& value) {
      if (const Value* operand = find_argument(operands, names.at(next++).name))
        value = *operand;
      else if (auto* tensor = value.get_if<TensorValue>();
               tensor != nullptr && tensor->fetch)
        loaded(*tensor);
    });
  }
  std::vector<NodeResult> results;
  for (const Argument& output : call.outcome.outputs()) {
    const auto* tensor = output.value.get_if<TensorValue>();
    results.push_back({std::ssize(graph.nodes), std::ssize(results)});
    node.dtypes.push_back(tensor != nullptr ? std::optional(tensor->dtype)
                                            : std::nullopt);
  }
  append(std::move(node));
  return results;
}

// Compiled code, or a function with `reference=`.
std::vector<NodeResult> Slice::add_stored_graph(const Call& call,
                                                const Arguments& operands) {
  const std::string text = call.traced->graph_json();
  std::optional<Graph> stored = text.empty() ? std::nullopt : parse_graph(text);
  if (!stored || call.traced->reads_values ||
      stored->outputs.size() != call.outcome.results.size())
    throw Unsupported("{} has no graph for other inputs", call.op);
  std::vector<Value> inputs_given(stored->nodes.size());
  Shape numbers(stored->nodes.size());
  const auto renumber = [&](Value& value) {
    const auto* used = value.get_if<NodeResult>();
    if (used == nullptr) return;
    const NodeResult old = *used;
    value = stored->nodes[old.node].op.empty()
                ? inputs_given[old.node]
                : Value{NodeResult{numbers[old.node], old.output}};
  };
  for (size_t i = 0; i < stored->nodes.size(); ++i) {
    Graph::Node node = stored->nodes[i];
    if (node.op.empty()) {
      const Value* given = find_argument(operands, node.input);
      if (given == nullptr) given = find_argument(call.arguments, node.input);
      if (given == nullptr)
        throw Unsupported("the graph of {} reads `{}`, which it lacks", call.op,
                          node.input);
      inputs_given[i] = *given;
      continue;
    }
    if (!has_formula(node.op)) throw Unsupported("{} has no formula", node.op);
    for (Argument& argument : node.arguments)
      for_each_leaf(argument.value, renumber);
    numbers[i] = append(std::move(node));
  }
  std::vector<NodeResult> results;
  for (Value& output : stored->outputs) {
    renumber(output);
    const auto* value = output.get_if<NodeResult>();
    results.push_back(value != nullptr ? *value : NodeResult{kNothing, 0});
  }
  return results;
}

}  // namespace optape
