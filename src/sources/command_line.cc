#include "sources/command_line.h"

#include "bindings/aten/signatures.h"
#include "bindings/attributes.h"
#include "bindings/core_calls.h"
#include "core/error.h"
#include "generate/operand_reader.h"

namespace optape {

std::string operator_named(const std::string& function) {
  std::string name = replace_all(function, "::", ".");
  if (is_core_op(name) || name.find('.') != std::string::npos) return name;
  if (has_aten_signature("aten." + name)) return "aten." + name;
  throw UsageError(
      "'{}' is neither a core op nor a bound operator; --list_functions shows "
      "them",
      name);
}

Call call_from_flags(const std::string& op, const Operands& inputs,
                     const Words& attributes, const Words& results) {
  const Arguments named = parse_attributes(attributes);
  List values;
  for (const Operand& input : inputs) {
    if (input.form == Operand::Form::kStorage)
      throw UsageError("{} returns its results, and takes no &TENSOR", op);
    values.push_back(input.to_value());
  }
  Call call = has_aten_signature(op) ? make_aten_call(op, values, named)
                                     : call_on(op, inputs, named);
  if (split(call.op, '.').size() == 2) call.op += ".default";
  List& declared = call.outcome.results;
  for (const std::string& result : results)
    declared.push_back({parse_result(result)});
  if (!is_core_op(op) || !results.empty()) return call;
  declared = {{TensorValue::without_elements(default_result_type(call), {})}};
  if (op_named(op).returns_log_sum_exp)
    declared.push_back({TensorValue::without_elements(DType::kF32, {})});
  return call;
}

Call call_on(const std::string& op, const Operands& inputs,
             const Arguments& attributes) {
  List values;
  for (const Operand& input : inputs) {
    if (input.form != Operand::Form::kStorage)
      values.push_back(input.to_value());
  }
  if (is_core_op(op)) return make_core_call(op, values, attributes);
  Call call;
  call.op = op;
  for (const Value& value : values)
    call.arguments.push_back({std::to_string(call.arguments.size()), value});
  call.arguments.insert(call.arguments.end(), attributes.begin(),
                        attributes.end());
  return call;
}

TensorValue parse_result(const std::string& text) {
  try {
    const ArrayType type = ArrayType::parse(text);
    if (type.element.dtype == DType::kOpaque)
      throw Error("nothing computes with {}", type.element.name());
    return TensorValue::without_elements(type.element.dtype, type.shape);
  } catch (const Error& error) {
    throw UsageError("--result={}: {}", text, error.what());
  }
}

}  // namespace optape
