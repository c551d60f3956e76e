#include "core/call_json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/limits.h"
#include "core/text.h"

namespace optape {
namespace {

struct Encoder {
  Json operator()(std::monostate /*none*/) const { return nullptr; }
  Json operator()(bool flag) const { return flag; }
  Json operator()(int64_t number) const { return number; }
  Json operator()(double number) const {
    if (std::isfinite(number)) return number;
    return {{"float", real_to_json(number)}};
  }
  Json operator()(std::complex<double> number) const {
    return {{"complex", Json::array({real_to_json(number.real()),
                                     real_to_json(number.imag())})}};
  }
  Json operator()(const std::string& text) const { return text; }
  Json operator()(const Symbol& symbol) const {
    return {{symbol.kind, symbol.name}};
  }
  Json operator()(NodeResult result) const {
    return {{"node", Json::array({result.node, result.output})}};
  }
  Json operator()(const TensorValue& tensor) const {
    Json json = {{"dtype", info(tensor.dtype).long_name},
                 {"shape", tensor.shape},
                 {"strides", tensor.strides},
                 {"offset", tensor.offset},
                 {"storage", tensor.storage},
                 {"device", tensor.device}};
    if (!tensor.absent.empty()) json["absent"] = tensor.absent;
    for (const Selection& selection : tensor.region) {
      json["region"].push_back({{"axis", selection.axis},
                                {"positions", selection.positions},
                                {"indexed_by", selection.indexed_by},
                                {"item", selection.item}});
    }
    if (is_packed(tensor.dtype)) json["element_bytes"] = size_of(tensor.dtype);
    if (tensor.data.defined()) json["data_strides"] = tensor.data.strides();
    return {{"tensor", std::move(json)}};
  }
  Json operator()(const List& list) const {
    Json json = Json::array();
    for (const Value& item : list) json.push_back(to_json(item));
    return json;
  }
};

double real_from(const Json& json) {
  if (json.is_number()) return json.get<double>();
  const std::optional<double> number = parse_real(json.get<std::string>());
  if (!number) throw InvalidCall("{} is not a number", dump(json));
  return *number;
}

TensorValue tensor_from(const Json& json) {
  TensorValue tensor;
  const auto dtype = json.at("dtype").get<std::string>();
  tensor.dtype = find_dtype(dtype).value_or(DType::kOpaque);
  tensor.shape = json.at("shape").get<Shape>();
  element_count(tensor.shape);
  tensor.strides = json.value("strides", row_major_strides(tensor.shape));
  tensor.offset = json.value("offset", int64_t{0});
  tensor.storage = json.value("storage", uint64_t{0});
  tensor.device = json.value("device", "cpu");
  tensor.absent = json.value("absent", "");
  if (tensor.dtype == DType::kOpaque && tensor.absent.empty()) {
    throw InvalidCall("'{}' is not a dtype that optape can read", dtype);
  }
  for (const Json& item : json.value("region", Json::array())) {
    tensor.region.push_back(
        {item.at("axis").get<int64_t>(), item.at("positions").get<Shape>(),
         item.value("indexed_by", ""), item.value("item", int64_t{-1})});
  }
  tensor.validate();
  if (!tensor.absent.empty()) return tensor;
  tensor.is_copy = json.contains("storage") || !tensor.region.empty();
  tensor.is_on_device = json.value("on_device", false);
  Shape shape = tensor.data_shape();
  Shape strides = json.value("data_strides", tensor.region.empty()
                                                 ? tensor.strides
                                                 : row_major_strides(shape));
  if (strides.size() != shape.size()) {
    throw InvalidCall("shape {} has data_strides {}", to_string(shape),
                      to_string(strides));
  }
  tensor.data = Tensor::borrow(tensor.dtype, std::move(shape),
                               std::move(strides), nullptr);
  return tensor;
}

Value value_from(const Json& json, int depth = 0) {
  if (depth > Value::kMaxDepth) {
    throw InvalidCall("lists nest deeper than {}", Value::kMaxDepth);
  }
  if (json.is_null()) return {};
  if (json.is_boolean()) return {json.get<bool>()};
  if (json.is_number_integer()) return {json.get<int64_t>()};
  if (json.is_number()) return {json.get<double>()};
  if (json.is_string()) return {json.get<std::string>()};
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push_back(value_from(item, depth + 1));
    return {std::move(list)};
  }
  if (json.size() != 1) throw InvalidCall("{} is not a value", dump(json));
  const std::string& kind = json.begin().key();
  const Json& content = json.begin().value();
  if (kind == "tensor") return {tensor_from(content)};
  if (kind == "node")
    return {
        NodeResult{content.at(0).get<int64_t>(), content.at(1).get<int64_t>()}};
  if (kind == "float") return {real_from(content)};
  if (kind == "complex") {
    return {std::complex(real_from(content.at(0)), real_from(content.at(1)))};
  }
  return {Symbol{kind, content.get<std::string>()}};
}

Arguments arguments_from(const Json& parent, const char* key) {
  Arguments arguments;
  if (!parent.contains(key)) return arguments;
  for (const auto& item : parent.at(key).items()) {
    arguments.push_back({item.key(), value_from(item.value())});
  }
  return arguments;
}

template <typename Build>
auto parse(std::string_view what, std::string_view text, Build build) {
  try {
    require_shallow_json(text);
    return build(Json::parse(text));
  } catch (const Json::exception& error) {
    throw InvalidCall("the description of {} is malformed: {}", what,
                      error.what());
  }
}

Graph::Node node_from(const Json& json) {
  Graph::Node node;
  node.input = json.value("input", "");
  node.shape = json.value("shape", Shape());
  if (!node.input.empty()) return node;
  node.op = json.at("op").get<std::string>();
  node.arguments = arguments_from(json, "arguments");
  node.written = json.value("written", Words());
  node.line = json.value("line", "");
  for (const Json& dtype : json.at("dtypes")) {
    node.dtypes.push_back(
        dtype.is_null() ? std::nullopt : find_dtype(dtype.get<std::string>()));
  }
  return node;
}

// A graph comes from a tape, so nothing in it is taken on trust.
void require_earlier_nodes(const Value& value, const Graph& graph) {
  for_each_leaf(value, [&](const Value& leaf) {
    const auto* tensor = leaf.get_if<TensorValue>();
    if (tensor != nullptr && tensor->absent.empty())
      throw InvalidCall("a graph cannot hold the elements of a tensor");
    const auto* used = leaf.get_if<NodeResult>();
    if (used == nullptr) return;
    if (used->node < 0 || used->node >= std::ssize(graph.nodes) ||
        used->output < 0 ||
        used->output >=
            std::max<int64_t>(1, std::ssize(graph.nodes[used->node].dtypes)))
      throw InvalidCall("a graph uses output {} of node {} before it is made",
                        used->output, used->node);
  });
}

auto collect_buffered(std::vector<TensorValue*>& tensors) {
  return [&tensors](TensorValue& tensor) {
    if (tensor.absent.empty()) tensors.push_back(&tensor);
  };
}

}  // namespace

std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json real_to_json(double number) {
  if (std::isfinite(number)) return number;
  if (std::isnan(number)) return "nan";
  return number > 0 ? "inf" : "-inf";
}

Json to_json(const Value& value) {
  return std::visit(Encoder{}, value.content);
}

Json to_json(const Arguments& arguments) {
  Json json = Json::object();
  for (const Argument& argument : arguments) {
    json[argument.name] = to_json(argument.value);
  }
  return json;
}

Json to_json(const Outcome& outcome) {
  return {{"results", Encoder{}(outcome.results)},
          {"writes", to_json(outcome.writes)}};
}

Json to_json(const Origin& origin) {
  return {{"file", origin.site.file},
          {"line", origin.site.line},
          {"code", origin.site.code},
          {"module", origin.site.module},
          {"backward", origin.site.backward},
          {"step", origin.step},
          {"rank", origin.rank ? Json(*origin.rank) : Json()},
          {"process", origin.process},
          {"thread", origin.thread}};
}

Json to_json(const Invocation& invocation) {
  Json json = {{"module", invocation.module},
               {"positional", invocation.positional},
               {"signature", invocation.signature},
               {"tuples", invocation.tuples},
               {"numpy", invocation.takes_numpy},
               {"receiver", invocation.receiver},
               {"turn", invocation.turn}};
  if (invocation.grid) json["grid"] = *invocation.grid;
  return json;
}

Json to_json(const Call& call) {
  Json json = {{"id", call.id},
               {"op", call.op},
               {"role", name_of(call.role)},
               {"state", name_of(call.state)},
               {"remark", call.remark},
               {"duration_us", static_cast<double>(call.duration_ns) / 1e3},
               {"numerics", call.numerics.names()}};
  json.update(to_json(call.origin));
  json["arguments"] = to_json(call.arguments);
  json["written"] = call.written;
  if (!call.assumptions.empty()) json["assumptions"] = call.assumptions;
  if (call.invocation) json["invocation"] = to_json(*call.invocation);
  json.update(to_json(call.outcome));
  if (!call.outcome.faults.empty()) json["faults"] = call.outcome.faults;
  return json;
}

Call parse_call(std::string_view text) {
  return parse("a call", text, [](const Json& json) {
    using Names = std::vector<std::string>;
    Call call;
    call.op = json.at("op").get<std::string>();
    const std::string role = json.value("role", "compute");
    if (!find_role(role)) throw InvalidCall("'{}' is not a role", role);
    call.role = *find_role(role);
    call.remark = json.value("remark", "");
    call.numerics = Numerics::parse(json.value("numerics", Names{}));
    call.arguments = arguments_from(json, "arguments");
    call.written = json.value("written", Names{});
    if (json.contains("invocation")) {
      const Json& how = json["invocation"];
      call.invocation = {how.at("module").get<std::string>(),
                         how.value("positional", int64_t{0}),
                         how.value("signature", ""),
                         how.value("tuples", Names{}),
                         how.value("numpy", false),
                         how.value("receiver", int64_t{0}),
                         how.value("turn", int64_t{0})};
    }
    return call;
  });
}

Outcome parse_outcome(std::string_view text) {
  return parse("an outcome", text, [](const Json& json) {
    Outcome outcome;
    for (const Json& result : json.value("results", Json::array())) {
      outcome.results.push_back(value_from(result));
    }
    outcome.writes = arguments_from(json, "writes");
    return outcome;
  });
}

std::optional<Graph> parse_graph(std::string_view text) {
  return parse("a graph", text, [](const Json& json) -> std::optional<Graph> {
    const int version = json.value("version", 1);
    if (version == 1) return std::nullopt;
    if (version != 2)
      throw InvalidCall("its graph has version {}, which needs a newer optape",
                        version);
    Graph graph;
    for (const Json& item : json.at("nodes")) {
      Graph::Node node = node_from(item);
      for (const Argument& argument : node.arguments)
        require_earlier_nodes(argument.value, graph);
      graph.nodes.push_back(std::move(node));
    }
    for (const Json& output : json.at("outputs"))
      graph.outputs.push_back(value_from(output));
    graph.writes = arguments_from(json, "writes");
    graph.free_sizes = json.value("free_sizes", Shape());
    graph.labels = json.value("labels", Words());
    require_earlier_nodes({graph.outputs}, graph);
    for (const Argument& write : graph.writes)
      require_earlier_nodes(write.value, graph);
    return graph;
  });
}

Site parse_site(std::string_view text) {
  return parse("a site", text, [](const Json& json) {
    return Site{json.value("file", ""), json.value("line", int64_t{0}),
                json.value("code", ""), json.value("module", ""),
                json.value("backward", "")};
  });
}

std::vector<TensorValue*> buffered_tensors(Arguments& arguments) {
  std::vector<TensorValue*> tensors;
  for_each_tensor(arguments, collect_buffered(tensors));
  return tensors;
}

std::vector<TensorValue*> buffered_tensors(Outcome& outcome) {
  std::vector<TensorValue*> tensors;
  for_each_outcome_tensor(outcome, collect_buffered(tensors));
  return tensors;
}

}  // namespace optape
