#include "formats/operand.h"

#include <array>

#include "core/error.h"
#include "core/packed.h"
#include "core/text.h"
#include "formats/npy.h"
#include "formats/value_text.h"

namespace optape {

Operand Operand::of(const Value& value) {
  if (value.is_none()) return {};
  const Tensor elements = elements_of(value);
  if (!elements.defined()) return {Form::kOther, {}, to_string(value)};
  return {
      value.get_if<TensorValue>() != nullptr ? Form::kTensor : Form::kScalar,
      Array::of(elements)};
}

Value Operand::to_value() const {
  if (form == Form::kNull) return {};
  if (form == Form::kOther) return {Symbol{"object", kind()}};
  const Tensor tensor =
      array.blocks ? as_format(array.tensor(), *array.blocks) : array.tensor();
  if (form != Form::kScalar) return {TensorValue::of(tensor)};
  if (is_float(tensor.dtype())) return {tensor.at(0)};
  if (tensor.dtype() == DType::kBool) return {tensor.at(0) != 0};
  return {tensor.integer_at(0)};
}

Slot Operand::slot() const {
  if (form != Form::kScalar) return Slot::kReference;
  for (const Slot one : {Slot::kI32, Slot::kI64, Slot::kF32, Slot::kF64}) {
    if (dtype_of(one) == array.type.element.dtype) return one;
  }
  return Slot::kAny;
}

std::string Operand::kind() const {
  switch (form) {
    case Form::kNull:
      return "(null)";
    case Form::kScalar:
      return array.type.name();
    case Form::kTensor:
      return "hal.buffer_view";
    case Form::kStorage:
      return "hal.buffer";
    default:
      return split_once(text, '\n').first;
  }
}

std::string Operand::format(int64_t element_budget) const {
  switch (form) {
    case Form::kNull:
      return kind();
    case Form::kScalar:
      return lower_case(format_array(array, 1));
    case Form::kTensor:
      return kind() + "\n" + format_array(array, element_budget);
    case Form::kStorage:
      return kind() + "\n(no printer)";
    default:
      return text;
  }
}

DType dtype_of(Slot slot) {
  constexpr std::array kTypes = {DType::kI32, DType::kI64, DType::kF32,
                                 DType::kF64};
  return kTypes.at(static_cast<size_t>(slot));
}

std::string write_operand(const Operand& operand, const std::string& target,
                          int64_t element_budget) {
  if (target.empty()) return {};
  if (target == "-") return operand.format(element_budget) + "\n";
  if (operand.form == Operand::Form::kOther) {
    throw Error("--output={}: a {} can only be printed", target,
                operand.kind());
  }
  const Array array = operand.has_elements()
                          ? operand.array
                          : Array::empty(ArrayType::of(DType::kI8, {0}));
  const std::string header =
      target.ends_with(".npy") ? npy_header(array.type) : "";
  write_file(target.substr(1), std::array{bytes_of(header), array.content()},
             target.starts_with('+'));
  return {};
}

}  // namespace optape
