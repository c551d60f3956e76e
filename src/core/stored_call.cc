#include "core/stored_call.h"

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace optape {
namespace {

constexpr std::array<std::pair<std::string_view, Outcome StoredReference::*>, 3>
    kStoredRuns = {{{"exact", &StoredReference::exact},
                    {"probe", &StoredReference::nudged},
                    {"plain", &StoredReference::plain}}};

constexpr std::array<std::string_view, 4> kKindNames = {
    "compiled", "uncompiled", "declared", "derivative"};

std::string text_in(const Value& value) {
  const auto* text = value.get_if<std::string>();
  return text != nullptr ? *text : to_string(value);
}

Shape integers_in(const Value& value) {
  Shape integers;
  for_each_leaf(value, [&](const Value& leaf) {
    if (const auto* number = leaf.get_if<int64_t>())
      integers.push_back(*number);
  });
  return integers;
}

Value as_list(const Shape& integers) {
  List list;
  for (const int64_t number : integers) list.push_back({number});
  return {list};
}

const List& items_in(const Value& value) {
  static const List none;
  const List* list = value.get_if<List>();
  return list != nullptr ? *list : none;
}

Words words_in(const Value& value) {
  Words words;
  for (const Value& item : items_in(value)) words.push_back(text_in(item));
  return words;
}

Value as_list(const Words& words) {
  List list;
  for (const std::string& word : words) list.push_back({word});
  return {list};
}

bool is_true(const Value& value) {
  return value.get_if<bool>() != nullptr && *value.get_if<bool>();
}

// What compiled code did on its way is known only after the call, so it is
// listed among the writes.
bool read_inner_field(const Argument& write, TracedReference& traced) {
  if (write.name == "region.kernels") traced.kernels = words_in(write.value);
  if (write.name == "region.aliases") {
    for (const Value& pair : items_in(write.value))
      traced.aliases.emplace_back(words_in(pair)).resize(2);
  }
  if (write.name == "region.calls") {
    for (const Value& item : items_in(write.value)) {
      List fields = items_in(item);
      fields.resize(5);
      InnerCall& inner = traced.inner_calls.emplace_back(InnerCall{
          text_in(fields[0]), items_in(fields[1]), words_in(fields[2]),
          items_in(fields[3]), is_true(fields[4])});
      inner.kernels.resize(inner.operands.size());
    }
  }
  return write.name.starts_with("region.");
}

void read_traced_field(const std::string& key, const Value& value,
                       TracedReference& traced) {
  if (key == "compile_id") traced.compile_id = text_in(value);
  if (key == "visible") traced.visible_results = integers_in(value);
  if (key == "doubt") traced.doubt = text_in(value);
  if (key == "reads_values") traced.reads_values = is_true(value);
  if (const auto* text = value.get_if<TensorValue>(); text && key == "graph")
    traced.graph_text = *text;
  const auto* kind = std::ranges::find(kKindNames, text_in(value));
  if (key == "kind" && kind != kKindNames.end())
    traced.kind = static_cast<TracedReference::Kind>(kind - kKindNames.begin());
}

void store_traced(const TracedReference& traced, Call& call) {
  const auto add = [&](const std::string& key, Value value) {
    call.arguments.push_back({"region." + key, std::move(value)});
  };
  add("kind", {std::string(kKindNames.at(static_cast<size_t>(traced.kind)))});
  if (!traced.compile_id.empty()) add("compile_id", {traced.compile_id});
  if (traced.visible_results) add("visible", as_list(*traced.visible_results));
  if (!traced.doubt.empty()) add("doubt", {traced.doubt});
  if (traced.reads_values) add("reads_values", {true});
  if (traced.graph_text) add("graph", {*traced.graph_text});
  List calls;
  for (const InnerCall& inner : traced.inner_calls) {
    calls.push_back({List{{inner.op},
                          {inner.operands},
                          as_list(inner.kernels),
                          {inner.outputs},
                          {inner.is_earlier}}});
  }
  Arguments& writes = call.outcome.writes;
  if (!calls.empty()) writes.push_back({"region.calls", {calls}});
  if (!traced.kernels.empty())
    writes.push_back({"region.kernels", as_list(traced.kernels)});
  List aliases;
  for (const Words& pair : traced.aliases) aliases.push_back(as_list(pair));
  if (!aliases.empty()) writes.push_back({"region.aliases", {aliases}});
}

template <typename T>
T& made(std::optional<T>& field) {
  return field ? *field : field.emplace();
}

// Returns whether the argument stands for a field.
bool read_field(const Argument& argument, Call& call) {
  const auto [family, rest] = split_once(argument.name, '.');
  const auto [key, name] = split_once(rest, '.');
  const Value& value = argument.value;
  if (family == "region") {
    read_traced_field(key, value, made(call.traced));
    return !key.starts_with("constant");
  }
  if (!call.invocation && family != "reference") return false;
  if (family == "launch") {
    call.invocation->grid = integers_in(value);
  } else if (family == "like") {
    Likeness& like = made(call.like);
    if (key == "op") like.op = text_in(value);
    if (key == "attribute") like.attributes.push_back({name, value});
    if (key == "argument") like.parameters.push_back({name, value});
  } else if (family == "reference") {
    if (key == "error") made(call.reference).error = text_in(value);
    for (const auto& [label, member] : kStoredRuns) {
      Outcome& run = made(call.reference).*member;
      if (key == label && name.empty()) run.results = {value};
      if (key == label && !name.empty()) run.writes.push_back({name, value});
    }
  } else {
    return false;
  }
  return true;
}

}  // namespace

std::string TracedReference::graph_json() const {
  if (!graph_text || !graph_text->absent.empty()) return {};
  const Tensor text =
      (graph_text->data.defined() ? graph_text->data : graph_text->fetch())
          .contiguous();
  return {text.data<char>(), static_cast<size_t>(text.byte_count())};
}

void read_stored_fields(Call& call) {
  std::erase_if(call.arguments, [&](const Argument& argument) {
    return is_context(argument) && read_field(argument, call);
  });
  if (!call.traced) return;
  std::erase_if(call.outcome.writes, [&](const Argument& write) {
    return read_inner_field(write, *call.traced);
  });
}

Call as_stored(Call call) {
  const auto add = [&](std::string_view name, Value value) {
    call.arguments.push_back({std::string(name), std::move(value)});
  };
  const auto add_all = [&](const std::string& prefix, const Arguments& all) {
    for (const auto& [name, value] : all) add(prefix + name, value);
  };
  if (const auto traced = std::exchange(call.traced, std::nullopt))
    store_traced(*traced, call);
  if (call.invocation && call.invocation->grid)
    add("launch.grid",
        as_list(*std::exchange(call.invocation->grid, std::nullopt)));
  if (const auto like = std::exchange(call.like, std::nullopt)) {
    add("like.op", {like->op});
    add_all("like.argument.", like->parameters);
    add_all("like.attribute.", like->attributes);
  }
  if (const auto runs = std::exchange(call.reference, std::nullopt)) {
    if (!runs->error.empty()) add("reference.error", {runs->error});
    for (const auto& [label, member] : kStoredRuns) {
      const std::string name = "reference." + std::string(label);
      for (const Value& result : ((*runs).*member).results) add(name, result);
      add_all(name + ".", ((*runs).*member).writes);
    }
  }
  return call;
}

}  // namespace optape
