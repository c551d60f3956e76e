#include <algorithm>

#include "bindings/core_calls.h"
#include "bindings/functions.h"
#include "bindings/outputs.h"
#include "core/error.h"
#include "core/python_text.h"

namespace optape {
namespace {

bool is_tensor(const Value& value) {
  return value.get_if<TensorValue>() != nullptr;
}

// Which of a function's arguments are what to a core op.
class Reading {
 public:
  Reading(const Call& call, const std::string& op, const Arguments& attributes,
          const Arguments& mapping)
      : call_(call), signature_(op_named(op)), named_(attributes) {
    for (const Argument& entry : mapping)
      for_each_leaf(entry.value, [&](const Value& parameter) {
        take_mapped(entry.name, parameter);
      });
    if (outputs_.empty()) outputs_ = output_arguments(call);
    for (const Argument& argument : call.arguments) {
      if (!is_context(argument) && !contains(mapped_, argument.name) &&
          !contains(outputs_, argument.name))
        take(argument);
    }
    // It returned and changed nothing, so its output is where one usually is.
    if (call.state == CallState::kReturned && outputs_.empty() &&
        returned_by(call.outcome).empty())
      guess_output();
    for (const std::string& name : Words(outputs_.rbegin(), outputs_.rend())) {
      if (!contains(mapped_, name) &&
          (input_count() < signature_.required_inputs ||
           contains({"x", "input", "self"}, name)))
        unnamed_.insert(unnamed_.begin(),
                        {name, *find_argument(call.arguments, name)});
    }
  }

  const Words& outputs() const { return outputs_; }

  Call core_call(const std::string& op) const {
    List inputs;
    for (const Argument& argument : unnamed_) {
      // Once inputs are mapped, the place of another tensor is no hint of its
      // role.
      if (maps_inputs_ && input_count() - unnamed_.size() + inputs.size() >=
                              signature_.required_inputs)
        throw Unsupported(
            "`{}`, which arguments= neither maps nor lists under 'ignore'",
            argument.name);
      inputs.push_back(argument.value);
    }
    return make_core_call(op, inputs, named_);
  }

 private:
  bool has(const std::string& role) const {
    return std::ranges::any_of(named_, [&](const Argument& argument) {
      return canonical_name(argument.name) == role;
    });
  }

  size_t input_count() const {
    return unnamed_.size() +
           std::ranges::count_if(signature_.inputs,
                                 [&](const auto& input) { return has(input); });
  }

  void take_mapped(const std::string& role, const Value& parameter) {
    const auto* name = parameter.get_if<std::string>();
    const Value* value =
        name != nullptr ? find_argument(call_.arguments, *name) : nullptr;
    if (value == nullptr) return;
    if (role == "out") {
      if (!value->is_none()) outputs_.push_back(*name);
      return;
    }
    mapped_.push_back(*name);
    if (role == "ignore") return;
    maps_inputs_ |= contains(signature_.inputs, role);
    named_.push_back({role, *value});
  }

  void take(const Argument& argument) {
    const std::string role = canonical_name(argument.name);
    const auto* tensor = argument.value.get_if<TensorValue>();
    if (contains(signature_.inputs, role) ||
        contains(signature_.attributes, role)) {
      if (!has(role)) named_.push_back({role, argument.value});
    } else if (tensor != nullptr && tensor->absent.empty()) {
      unnamed_.push_back(argument);
    }
  }

  void guess_output() {
    if (!unnamed_.empty() && input_count() > signature_.required_inputs) {
      outputs_ = {unnamed_.back().name};
      unnamed_.pop_back();
      return;
    }
    const auto first =
        std::ranges::find_if(call_.arguments, is_tensor, &Argument::value);
    if (first == call_.arguments.end()) return;
    outputs_ = {first->name};
    mapped_.push_back(first->name);
  }

  const Call& call_;
  const OpSchema& signature_;
  Arguments named_;
  Arguments unnamed_;
  Words mapped_;
  Words outputs_;
  bool maps_inputs_ = false;
};

}  // namespace

Estimates lower_like(const Call& call, const Likeness& like,
                     const Evaluator& evaluator, const Arguments& judged) {
  Call whole = call;
  for (const Argument& preset : unused_defaults(call))
    whole.arguments.push_back(preset);
  const Reading reading(whole, like.op, like.attributes, like.parameters);
  Call core = reading.core_call(like.op);
  for (const Argument& result : returned_by(call.outcome))
    core.outcome.results.push_back(result.value);
  const bool returns = !core.outcome.results.empty();
  for (size_t i = 0; !returns && i < reading.outputs().size(); ++i)
    core.outcome.results.push_back(
        *find_argument(call.arguments, reading.outputs()[i]));
  Arguments outputs;
  for (const Argument& output : judged) {
    if (returns && !output.value.is_none() && output.name.starts_with("result"))
      outputs.push_back(output);
  }
  for (const std::string& name : returns ? Words() : reading.outputs()) {
    if (const Value* written = find_argument(judged, name))
      outputs.push_back({name, *written});
  }
  const Estimates results = lower_core_op(core, evaluator, outputs);
  Estimates estimates = returns ? results : Estimates();
  for (size_t i = 0; i < reading.outputs().size(); ++i) {
    if (i >= results.size())
      throw Unsupported("a write to `{}`", reading.outputs()[i]);
    estimates.push_back(written_to(reading.outputs()[i], results[i]));
  }
  return estimates;
}

}  // namespace optape
