#include "bindings/bindings.h"

#include "bindings/ascend/ascend.h"
#include "bindings/aten/aten.h"
#include "bindings/aten/quantised.h"
#include "bindings/attributes.h"
#include "bindings/core_calls.h"
#include "bindings/functions.h"
#include "bindings/mslk/products.h"
#include "core/error.h"
#include "core/text.h"

namespace optape {

namespace {

// A family of operators or functions, and how to express them as core ops.
struct Vocabulary {
  bool (*has)(const Call&);
  Estimates (*lower)(const Call&, const Evaluator&, const Arguments& judged);
};

using Vocabularies = std::span<const Vocabulary>;

const FunctionTable& library_functions() {
  static const FunctionTable table = [] {
    FunctionTable all;
    flashinfer::add_single_attention(all);
    flashinfer::add_trtllm(all);
    flashinfer::add_wrappers(all);
    add_flashinfer_layers(all);
    add_mate_attention(all);
    add_mate_gemm(all);
    add_torch_classes(all);
    return all;
  }();
  return table;
}

bool is_library_function(const Call& call) {
  return library_functions().contains(table_name(call));
}

// Null unless it is a known operator of a namespace other than aten.
const Binding* find_library_operator(const Call& call) {
  static const BindingTable table = [] {
    BindingTable all;
    add_inductors_int4_product(all);
    add_mslk_products(all);
    add_quantised_layers(all);
    return all;
  }();
  const auto found = table.find(call.op.substr(0, call.op.rfind('.')));
  return found == table.end() ? nullptr : &found->second;
}

Estimates lower_library_operator(const Call& call, const Evaluator& evaluator,
                                 const Arguments& judged) {
  const Lowering lowering(call, evaluator, judged);
  Estimates estimates = (*find_library_operator(call))(lowering);
  lowering.require_all_read();
  return estimates;
}

// The first that has a call lowers it.
constexpr auto kFunctionVocabularies = std::to_array<Vocabulary>({
    {[](const Call& call) { return call.like.has_value(); },
     [](const Call& call, const Evaluator& evaluator, const Arguments& judged) {
       return lower_like(call, *call.like, evaluator, judged);
     }},
    {is_library_function,
     [](const Call& call, const Evaluator& evaluator, const Arguments& judged) {
       return lower_function(library_functions().at(table_name(call)), call,
                             evaluator, judged);
     }},
    {is_bound_torch_function, lower_torch_function},
});
constexpr auto kOperatorVocabularies = std::to_array<Vocabulary>({
    {[](const Call& call) { return is_aten(call.op); }, lower_aten},
    {[](const Call& call) { return is_ascend(call.op); }, lower_ascend},
    {[](const Call& call) { return find_library_operator(call) != nullptr; },
     lower_library_operator},
    // Any other operator has a namespace.
    {[](const Call& call) { return call.op.find('.') == std::string::npos; },
     lower_core_op},
});

// It takes the place of any binding.
bool has_own_reference(const Call& call) {
  return call.traced || (call.reference && call.reference->error.empty());
}

const Vocabulary* find_vocabulary(const Call& call) {
  if (has_own_reference(call)) return nullptr;
  for (const Vocabulary& one : call.invocation
                                   ? Vocabularies(kFunctionVocabularies)
                                   : kOperatorVocabularies) {
    if (one.has(call)) return &one;
  }
  return nullptr;
}

}  // namespace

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

bool Bindings::claims(const Call& call) const {
  if (const UserBinding* binding = user_binding(call))
    return !binding->is_function();
  return find_vocabulary(call) != nullptr;
}

Estimates Bindings::lower(const Call& call, const Evaluator& evaluator,
                          const Arguments& judged) const {
  if (const UserBinding* binding = user_binding(call)) {
    if (binding->is_function())
      throw Unsupported("an operator that is bound to {}", binding->target);
    return call.invocation
               ? lower_like(call, {binding->target, binding->attributes, {}},
                            evaluator, judged)
               : lower_as_core_op(call, binding->target, binding->attributes,
                                  evaluator, judged);
  }
  if (const Vocabulary* vocabulary = find_vocabulary(call))
    return vocabulary->lower(call, evaluator, judged);
  if (call.invocation && has_own_reference(call))
    throw Unsupported("a function with a reference of its own");
  throw Unsupported("this {}", call.invocation ? "function" : "operator");
}

bool is_bound_function(const Call& call) {
  return is_library_function(call) || is_bound_torch_function(call);
}

}  // namespace optape
