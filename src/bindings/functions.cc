#include "bindings/functions.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "core/python_text.h"
#include "ops/elementwise.h"

namespace optape {
namespace {

// Names the arguments that have only a number, and adds those left out. Another
// version's defaults hold over ours. Lists the ones that are at their default.
void complete(Arguments& arguments, const std::string& prefix,
              const std::string& own_signature,
              const std::string& recorded_signature, Words& at_default) {
  const std::vector<PythonParameter> own =
      parse_python_signature(own_signature);
  const std::vector<PythonParameter> recorded =
      parse_python_signature(recorded_signature);
  for (size_t i = 0; i < own.size() && own[i].is_positional; ++i) {
    const auto numbered = std::ranges::find(
        arguments, prefix + std::to_string(i), &Argument::name);
    if (numbered != arguments.end()) numbered->name = prefix + own[i].name;
  }
  const auto for_each_default = [&](const auto& visit) {
    for (const auto* parameters : {&recorded, &own}) {
      for (const PythonParameter& parameter : *parameters) {
        if (parameter.preset) visit(prefix + parameter.name, *parameter.preset);
      }
    }
  };
  std::map<std::string, Json> modelled;
  for_each_default([&](const std::string& name, const Value& preset) {
    if (find_argument(arguments, name) == nullptr)
      arguments.push_back({name, preset});
    modelled[name] = to_json(preset);
  });
  for (const auto& [name, preset] : modelled) {
    if (to_json(*find_argument(arguments, name)) == preset)
      at_default.push_back(name);
  }
}

void require_context(const Call& call, const std::string& method) {
  const Value* earlier = find_argument(call.arguments, method + ".self");
  const List* about = earlier != nullptr ? earlier->get_if<List>() : nullptr;
  if (about == nullptr || about->empty())
    throw Unsupported(
        "a method whose object's `{}` is not on record; give the whole root",
        method);
  const std::string owner = split_once(call.function_name(), '.').first;
  if (to_string(about->front()).find("." + owner + ".") == std::string::npos)
    throw Unsupported("an object of {}", to_string(about->front()));
}

}  // namespace

std::string package_of(const Call& call) {
  return split_once(call.invocation->module, '.').first;
}

std::string table_name(const Call& call) {
  return package_of(call) + "." + call.function_name();
}

Estimates lower_function(const FunctionBinding& binding, Call call,
                         const Evaluator& evaluator, const Arguments& judged) {
  Words at_default;
  complete(call.arguments, "", binding.signature, call.invocation->signature,
           at_default);
  for (const auto& [method, signature] :
       {std::pair<std::string, std::string>{"__init__", binding.constructor},
        {"plan", binding.plan}}) {
    if (signature.empty()) continue;
    require_context(call, method);
    complete(call.arguments, method + ".", signature, "", at_default);
    at_default.push_back(method + ".self");
  }
  const Lowering lowering(call, evaluator, judged);
  Estimates estimates = binding.lower(lowering);
  for (const std::string& name : at_default) lowering.ignore({name});
  lowering.require_all_read();
  return estimates;
}

Estimate written_to(std::string argument, Estimate estimate) {
  estimate.written = std::move(argument);
  return estimate;
}

void also_into(const Lowering& call, const std::string& argument,
               Estimate result, Estimates& estimates) {
  if (!call.has(argument)) return;
  call.layout(argument);
  estimates.push_back(written_to(argument, std::move(result)));
}

}  // namespace optape
