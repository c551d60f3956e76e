#include "core/stored_call.h"

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/text.h"

namespace optape {
namespace {

constexpr std::array<std::pair<std::string_view, Outcome StoredReference::*>, 3>
    kStoredRuns = {{{"exact", &StoredReference::exact},
                    {"probe", &StoredReference::nudged},
                    {"plain", &StoredReference::plain}}};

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

template <typename T>
T& made(std::optional<T>& field) {
  return field ? *field : field.emplace();
}

// Returns whether the argument stands for a field.
bool read_field(const Argument& argument, Call& call) {
  const auto [family, rest] = split_once(argument.name, '.');
  const auto [key, name] = split_once(rest, '.');
  const Value& value = argument.value;
  if (family == "region" && call.compiled) {
    CompiledRegion& region = *call.compiled;
    if (key == "compile_id") region.compile_id = text_in(value);
    if (key == "visible") region.visible_results = integers_in(value);
    if (key == "doubt") region.doubt = text_in(value);
    if (const auto* text = value.get_if<TensorValue>(); text && key == "graph")
      region.graph_text = *text;
    return !key.starts_with("constant");
  }
  if (!call.invocation) return false;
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

std::optional<Graph> CompiledRegion::graph() const {
  if (!graph_text || !graph_text->absent.empty()) return std::nullopt;
  const Tensor text =
      (graph_text->data.defined() ? graph_text->data : graph_text->fetch())
          .contiguous();
  return parse_graph(
      {text.data<char>(), static_cast<size_t>(text.byte_count())});
}

void read_stored_fields(Call& call) {
  if (call.op == "inductor.graph") call.compiled.emplace();
  std::erase_if(call.arguments, [&](const Argument& argument) {
    return is_context(argument) && read_field(argument, call);
  });
}

Call as_stored(Call call) {
  const auto add = [&](std::string_view name, Value value) {
    call.arguments.push_back({std::string(name), std::move(value)});
  };
  const auto add_all = [&](const std::string& prefix, const Arguments& all) {
    for (const auto& [name, value] : all) add(prefix + name, value);
  };
  if (const auto region = std::exchange(call.compiled, std::nullopt)) {
    add("region.compile_id", {region->compile_id});
    if (region->visible_results)
      add("region.visible", as_list(*region->visible_results));
    if (region->graph_text) {
      add("region.doubt", {region->doubt});
      add("region.graph", {*region->graph_text});
    }
  }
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
