#include "bindings/bindings.h"

#include "bindings/ascend/ascend.h"
#include "bindings/aten/aten.h"
#include "bindings/attributes.h"
#include "bindings/core/core_ops.h"
#include "bindings/functions/functions.h"
#include "core/error.h"
#include "core/text.h"

namespace optape {

UserBinding UserBinding::parse(const std::string& text) {
  UserBinding binding;
  for (const std::string& part : split(text, ',')) {
    const std::vector<std::string> sides = split(part, '=');
    if (sides.size() != 2 || sides[0].empty() || sides[1].empty()) {
      throw UsageError(
          "--bind {}: write OPERATOR=CORE_OP or OPERATOR=package.function, and "
          "then any attributes as ,NAME=VALUE",
          text);
    }
    if (binding.op.empty()) {
      binding.op = sides[0];
      binding.target = sides[1];
    } else {
      binding.attributes.push_back(parse_attribute(sides[0], sides[1]));
    }
  }
  if (binding.is_function()) return binding;
  try {
    require_core_op(binding.target, binding.attributes);
  } catch (const InvalidCall& error) {
    throw UsageError("--bind {}: {}", text, error.what());
  }
  return binding;
}

bool UserBinding::is_function() const {
  return target.find('.') != std::string::npos;
}

Bindings::Bindings(const std::vector<std::string>& user_bindings) {
  for (const std::string& text : user_bindings) {
    user_.push_back(UserBinding::parse(text));
  }
}

const UserBinding* Bindings::user_binding(const Call& call) const {
  for (const UserBinding& binding : user_) {
    if (operator_matches(binding.op, call.op)) return &binding;
  }
  return nullptr;
}

Estimates Bindings::lower(const Call& call, const Evaluator& evaluator,
                          const Arguments& judged) const {
  if (const UserBinding* binding = user_binding(call)) {
    if (binding->is_function()) {
      throw Unsupported("an operator that is bound to {}", binding->target);
    }
    if (call.invocation)
      return lower_like(call, binding->target, binding->attributes, {},
                        evaluator);
    return lower_as_core_op(call, binding->target, binding->attributes,
                            evaluator);
  }
  if (call.invocation) return lower_function(call, evaluator, judged);
  if (is_ascend(call.op)) return lower_ascend(call, evaluator, judged);
  if (is_aten(call.op)) return lower_aten(call, evaluator, judged);
  // Foreign operators have a namespace.
  if (call.op.find('.') == std::string::npos)
    return lower_core_op(call, evaluator);
  throw Unsupported("this operator");
}

}  // namespace optape
