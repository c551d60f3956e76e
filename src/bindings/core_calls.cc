#include "bindings/core_calls.h"

#include <algorithm>

#include "core/error.h"

namespace optape {
namespace {

const Arguments kNoOutputs;

// For the rules of a schema, which read the arguments and evaluate nothing.
Lowering view_of(const Call& call) {
  return {call, {Evaluator::Mode::kFast, {}}, kNoOutputs};
}

// Runs `op` on `inputs` in order and `named` by name. The estimates line up
// with the call's outputs.
Estimates evaluate_op(const Call& original, const OpSchema& op,
                      const List& inputs, const Arguments& named,
                      const Evaluator& evaluator, const Arguments& judged) {
  Call call;
  call.op = op.name;
  call.outcome = original.outcome;
  for (size_t i = 0; i < std::min(inputs.size(), op.inputs.size()); ++i) {
    call.arguments.push_back({op.inputs[i], inputs[i]});
  }
  for (const Argument& argument : named) {
    call.arguments.push_back({canonical_name(argument.name), argument.value});
  }
  const Lowering lowering(call, evaluator, judged);
  if (inputs.size() > op.inputs.size() ||
      !std::all_of(op.inputs.begin(),
                   op.inputs.begin() + static_cast<int64_t>(op.required_inputs),
                   [&](const auto& input) { return lowering.has(input); })) {
    throw InvalidCall("{} takes {} to {} ({}), not {}", op.name,
                      op.required_inputs,
                      counted(std::ssize(op.inputs), "tensor"),
                      join(op.inputs, ", "), inputs.size());
  }
  Estimates estimates = op.evaluate(lowering);
  const Arguments outputs = original.outcome.outputs();
  // Later outputs, such as attention's log-sum-exp, are optional.
  estimates.resize(std::clamp<size_t>(std::max(outputs.size(), judged.size()),
                                      1, estimates.size()));
  for (size_t i = 0; i < std::min(outputs.size(), estimates.size()); ++i) {
    const auto* output = outputs[i].value.get_if<TensorValue>();
    if (output != nullptr && is_float(output->dtype) &&
        is_float(estimates[i].dtype)) {
      estimates[i].dtype = output->dtype;
    }
  }
  return estimates;
}

}  // namespace

std::string canonical_name(const std::string& name) {
  static const std::map<std::string, std::string> aliases = {
      {"dim", "axis"},
      {"keepdim", "keepdims"},
      {"epsilon", "eps"},
      {"is_causal", "causal"},
      {"sm_scale", "scale"},
      {"softmax_scale", "scale"},
      {"attn_mask", "mask"},
      {"softcap", "soft_cap"},
      {"cu_seqlens_q", "query_starts"},
      {"cu_seqlens_k", "key_starts"},
      {"block_table", "page_table"},
      {"use_fast_accum", "fast_accum"},
      {"q_descale", "q_scale"},
      {"k_descale", "k_scale"},
      {"v_descale", "v_scale"},
      {"scale_a", "a_scale"},
      {"scale_b", "b_scale"}};
  const auto found = aliases.find(name);
  return found == aliases.end() ? name : found->second;
}

void require_core_op(std::string_view name, const Arguments& attributes) {
  const OpSchema& op = op_named(name);
  for (const Argument& attribute : attributes) {
    const std::string known = canonical_name(attribute.name);
    if (!op.has_argument(known)) {
      throw InvalidCall(
          "{} has no attribute '{}'; it has {}", name, attribute.name,
          op.attributes.empty() ? "none" : join(op.attributes, ", "));
    }
  }
}

Words positional_attributes(std::string_view name, bool are_real) {
  Words names = are_real ? Words{"alpha", "beta", "eps", "scale"}
                         : Words{"causal", "axis"};
  const Words own = op_named(name).attributes;
  std::erase_if(names,
                [&](const std::string& one) { return !contains(own, one); });
  return names;
}

Call make_core_call(const std::string& name, const List& unnamed,
                    const Arguments& named) {
  require_core_op(name, named);
  const OpSchema& op = op_named(name);
  Call call;
  call.op = name;
  for (const Argument& argument : named)
    call.arguments.push_back({canonical_name(argument.name), argument.value});
  const auto is_missing = [&](const std::string& one) {
    return find_argument(call.arguments, one) == nullptr;
  };
  for (const Value& value : unnamed) {
    const bool is_input = op.attributes.empty() || value.is_none() ||
                          value.get_if<TensorValue>() != nullptr;
    const Words places =
        is_input
            ? op.inputs
            : positional_attributes(name, value.get_if<double>() != nullptr);
    const auto place = std::ranges::find_if(places, is_missing);
    if (place == places.end()) {
      throw InvalidCall("{}({}) has no place for {}", name,
                        join(op.inputs, ", "), to_string(value));
    }
    call.arguments.push_back({*place, value});
  }
  for (size_t i = 0; i < op.required_inputs; ++i) {
    if (is_missing(op.inputs[i]))
      throw InvalidCall("{}({}) lacks `{}`", name, join(op.inputs, ", "),
                        op.inputs[i]);
  }
  // Inputs come first, as in a signature.
  std::ranges::stable_sort(call.arguments, {}, [&](const Argument& argument) {
    return std::ranges::find(op.inputs, argument.name);
  });
  return call;
}

Estimates lower_core_op(const Call& call, const Evaluator& evaluator,
                        const Arguments& judged) {
  List inputs;
  Arguments named;
  for (const Argument& argument : call.arguments) {
    if (parse_integer(argument.name)) {
      inputs.push_back(argument.value);
    } else {
      named.push_back(argument);
    }
  }
  require_core_op(call.op, named);
  return evaluate_op(call, op_named(call.op), inputs, named, evaluator, judged);
}

Estimates lower_as_core_op(const Call& call, std::string_view name,
                           const Arguments& attributes,
                           const Evaluator& evaluator,
                           const Arguments& judged) {
  const OpSchema& op = op_named(name);
  List inputs;
  List unwritten_inputs;
  // The first of a name is the one that is read.
  Arguments named = attributes;
  for (const Argument& argument : call.arguments) {
    if (contains(op.attributes, canonical_name(argument.name))) {
      named.push_back(argument);
    } else if (argument.value.get_if<TensorValue>() != nullptr) {
      inputs.push_back(argument.value);
      if (!call.writes_to(argument.name)) {
        unwritten_inputs.push_back(argument.value);
      }
    }
  }
  // A written tensor is an `out` buffer, unless the op would lack an input
  // without it or it is named as one.
  const bool in_place =
      unwritten_inputs.size() < op.required_inputs ||
      std::ranges::any_of(call.written, [](const std::string& written) {
        return written == "x" || written == "input" || written == "self";
      });
  return evaluate_op(call, op, in_place ? inputs : unwritten_inputs, named,
                     evaluator, judged);
}

Value default_argument(const Call& call, const std::string& name) {
  const OpSchema& op = op_named(call.op);
  if (const Value* fixed = find_argument(op.defaults, name)) return *fixed;
  if (op.default_rule != nullptr) {
    if (std::optional<Value> value = op.default_rule(view_of(call), name))
      return *value;
  }
  throw InvalidCall("{} needs `{}`, which has no default", call.op, name);
}

Shape result_shape(const Call& call) {
  const OpSchema& op = op_named(call.op);
  return op.shape_rule != nullptr
             ? op.shape_rule(view_of(call))
             : lower_core_op(call, {Evaluator::Mode::kFast, {}}).at(0).shape();
}

DType default_result_type(const Call& call) {
  const Lowering view = view_of(call);
  if (const std::optional<DType> recorded = view.recorded_dtype())
    return *recorded;
  const OpSchema& op = op_named(call.op);
  return op.type_rule != nullptr ? op.type_rule(view)
                                 : view.layout(op.inputs[0]).dtype;
}

}  // namespace optape
