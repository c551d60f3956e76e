#include "report/call_view.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/statistics.h"
#include "core/stored_call.h"
#include "core/text.h"
#include "report/wording.h"

namespace optape {
namespace {

Json leading_values(const Tensor& tensor, int64_t most) {
  Json values = Json::array();
  for (int64_t i = 0; i < std::min(tensor.numel(), most); ++i) {
    if (tensor.dtype() == DType::kU64) {
      values.push_back(static_cast<uint64_t>(tensor.integer_at(i)));
    } else if (is_integral(tensor.dtype())) {
      values.push_back(tensor.integer_at(i));
    } else {
      values.push_back(real_to_json(tensor.at(i)));
    }
  }
  return values;
}

std::string values_line(const Tensor& tensor, int64_t most) {
  std::vector<std::string> parts;
  for (const Json& value : leading_values(tensor, most)) {
    if (value.is_number_float() && tensor.dtype() != DType::kF64) {
      parts.push_back(fmt::format("{}", value.get<float>()));
    } else {
      parts.push_back(value.is_string() ? value.get<std::string>()
                                        : dump(value));
    }
  }
  if (tensor.numel() > most) parts.emplace_back("...");
  return "[" + join(parts, ", ") + "]";
}

void add_tensor_lines(const TensorValue& tensor, int64_t most,
                      std::vector<std::string>& lines) {
  lines.back() += fmt::format(" on {}, strides {}, offset {}", tensor.device,
                              to_string(tensor.strides), tensor.offset);
  if (!tensor.data.defined()) {
    lines.push_back("    no data: " + tensor.absent);
    return;
  }
  if (!tensor.region.empty()) {
    lines.push_back("    stored: the region that the call can touch, " +
                    to_string(tensor.data_shape()));
  }
  const Tensor elements = tensor.data.as_real();
  const Statistics statistics = statistics_of(elements);
  lines.push_back(fmt::format(
      "    min {:.6g}, max {:.6g}, mean {:.6g}, std {:.6g}; {} NaN, {} Inf",
      statistics.min, statistics.max, statistics.mean, statistics.deviation,
      statistics.nans, statistics.infinities));
  lines.push_back("    " + values_line(elements, most));
}

void add_section(const std::string& title, const Arguments& arguments,
                 int64_t most, std::vector<std::string>& lines) {
  if (!arguments.empty()) lines.push_back(title);
  for (const Argument& argument : arguments) {
    for (const Argument& leaf : shown_parts(argument)) {
      lines.push_back(
          fmt::format("  {}: {}", leaf.name, to_string(leaf.value)));
      if (const auto* tensor = leaf.value.get_if<TensorValue>()) {
        add_tensor_lines(*tensor, most, lines);
      }
    }
  }
}

// Adds to the JSON of each loaded tensor within a value.
void add_contents(const Value& value, int64_t most, Json& json) {
  if (const List* list = value.get_if<List>()) {
    for (size_t i = 0; i < list->size(); ++i) {
      add_contents((*list)[i], most, json[i]);
    }
  }
  const auto* tensor = value.get_if<TensorValue>();
  if (tensor == nullptr || !tensor->data.defined()) return;
  const Tensor elements = tensor->data.as_real();
  const Statistics statistics = statistics_of(elements);
  json["tensor"].erase("data_strides");
  json["tensor"]["statistics"] = {{"min", real_to_json(statistics.min)},
                                  {"max", real_to_json(statistics.max)},
                                  {"mean", real_to_json(statistics.mean)},
                                  {"std", real_to_json(statistics.deviation)},
                                  {"nan", statistics.nans},
                                  {"inf", statistics.infinities}};
  json["tensor"]["values"] = leading_values(elements, most);
}

}  // namespace

std::string call_as_line(const Call& call) {
  std::string line =
      fmt::format("{:<8} {} {}", call.id, call.op, call.signature());
  if (call.state != CallState::kReturned) {
    line += fmt::format(" [{}]", name_of(call.state));
  }
  Origin brief = call.origin;
  brief.site.file.erase(0, brief.site.file.rfind('/') + 1);
  return printable(line + "  " + place_of(brief)) + "\n";
}

std::string call_as_json(const Call& call) {
  return dump(to_json(as_stored(call)));
}

std::string call_in_brief(const Call& call) {
  Words facts;
  if (call.invocation)
    facts = {"function: " + call.function_name(),
             "module: " + call.invocation->module};
  facts.push_back(fmt::format("status: {}", call.state == CallState::kReturned
                                                ? "completed"
                                                : name_of(call.state)));
  if (call.origin.process != 0)
    facts.push_back(fmt::format("process: {}", call.origin.process));
  std::string text = fmt::format("  {}\n", printable(join(facts, ", ")));
  for (const Argument& argument : call.arguments) {
    if (argument.name.ends_with(".self")) continue;
    text += printable(
        fmt::format("    {}: {}", argument.name, to_string(argument.value)));
    text += '\n';
  }
  return text;
}

std::string call_in_detail(const Call& call, int64_t most_values) {
  const Origin& origin = call.origin;
  std::vector<std::string> lines = {fmt::format(
      "{} {} ({}, {}, {:.1f} us)", call.id, call.op, name_of(call.role),
      name_of(call.state), static_cast<double>(call.duration_ns) / 1e3)};
  const auto add_if_any = [&](const std::string& label,
                              const std::string& text) {
    if (!text.empty()) lines.push_back(label + text);
  };
  add_if_any("  ", call.remark);
  add_if_any("  at ", place_of(origin));
  add_if_any("     ", origin.site.code);
  lines.push_back(
      fmt::format("  process {}, thread {}", origin.process, origin.thread));
  add_if_any("  numerics: ", join(call.numerics.names(), ", "));
  add_section("arguments", call.arguments, most_values, lines);
  add_section("results", Outcome{call.outcome.results, {}}.outputs(),
              most_values, lines);
  add_section("written in place", call.outcome.writes, most_values, lines);
  for (std::string& line : lines) line = printable(line);
  return join(lines, "\n") + "\n";
}

std::string call_in_detail_as_json(const Call& call, int64_t most_values) {
  Json json = to_json(call);
  for (const Argument& argument : call.arguments) {
    add_contents(argument.value, most_values, json["arguments"][argument.name]);
  }
  add_contents({call.outcome.results}, most_values, json["results"]);
  for (const Argument& write : call.outcome.writes) {
    add_contents(write.value, most_values, json["writes"][write.name]);
  }
  return dump(json) + "\n";
}

}  // namespace optape
