#include "bindings/functions/functions.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/call_json.h"
#include "core/error.h"
#include "formats/python_text.h"
#include "ops/elementwise.h"

namespace optape {
namespace {

const FunctionBinding* find_binding(const Call& call) {
  static const FunctionTable table = [] {
    FunctionTable all;
    add_flashinfer_attention(all);
    add_flashinfer_layers(all);
    add_mate_attention(all);
    add_mate_gemm(all);
    add_torch_classes(all);
    return all;
  }();
  const auto found = table.find(package_of(call) + "." + call.function_name());
  return found == table.end() ? nullptr : &found->second;
}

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

Estimates lower_by_table(const FunctionBinding& binding, Call call,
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

}  // namespace

std::string package_of(const Call& call) {
  return split_once(call.invocation->module, '.').first;
}

bool is_bound_function(const Call& call) {
  return find_binding(call) != nullptr || is_bound_torch_function(call);
}

Estimates lower_function(const Call& call, const Evaluator& evaluator,
                         const Arguments& judged) {
  if (find_argument(call.arguments, "reference.exact") != nullptr)
    throw Unsupported("a function with a reference of its own");
  if (const Value* op = find_argument(call.arguments, "like.op")) {
    const auto* name = op->get_if<std::string>();
    if (name == nullptr) throw InvalidCall("`like` is not the name of an op");
    return lower_like(call, *name,
                      with_prefix(call.arguments, "like.attribute."),
                      with_prefix(call.arguments, "like.argument."), evaluator);
  }
  if (const FunctionBinding* binding = find_binding(call))
    return lower_by_table(*binding, call, evaluator, judged);
  if (is_bound_torch_function(call))
    return lower_torch_function(call, evaluator, judged);
  throw Unsupported("this function");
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

Estimate unspecified_without_keys(const Estimate& log_sum_exp) {
  if (!log_sum_exp.value.defined()) return log_sum_exp;
  const Estimate none = Estimate::exact(Tensor::scalar(-Budget::kInFull));
  return unspecified_where(
      elementwise({}, "eq", {Estimate::exact(log_sum_exp.value), none},
                  DType::kBool)
          .value,
      log_sum_exp);
}

}  // namespace optape
