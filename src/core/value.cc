#include "core/value.h"

#include <algorithm>

#include "core/error.h"

namespace optape {
namespace {

struct Printer {
  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(bool flag) const { return flag ? "True" : "False"; }
  std::string operator()(int64_t number) const {
    return std::to_string(number);
  }
  std::string operator()(double number) const {
    return fmt::format("{}", number);
  }
  std::string operator()(std::complex<double> number) const {
    return fmt::format("({}{:+}j)", number.real(), number.imag());
  }
  std::string operator()(const std::string& text) const {
    return "'" + text + "'";
  }
  std::string operator()(const Symbol& symbol) const {
    return symbol.kind == "object" ? "<" + symbol.name + ">" : symbol.name;
  }
  std::string operator()(const TensorValue& tensor) const {
    return std::string(name_of(tensor.dtype)) + to_string(tensor.shape);
  }
  std::string operator()(NodeResult result) const {
    return fmt::format("%{}", result.node);
  }
  std::string operator()(const List& list) const {
    constexpr size_t kShown = 8;
    std::string text = "[";
    for (size_t i = 0; i < std::min(list.size(), kShown); ++i) {
      text += (i == 0 ? "" : ", ") + to_string(list[i]);
    }
    if (list.size() > kShown) {
      text += fmt::format(", and {} more", list.size() - kShown);
    }
    return text + "]";
  }
};

}  // namespace

TensorValue TensorValue::of(const Tensor& tensor) {
  TensorValue value;
  value.dtype = tensor.dtype();
  value.shape = tensor.shape();
  value.strides = tensor.strides();
  value.data = tensor;
  return value;
}

TensorValue TensorValue::without_elements(DType dtype, const Shape& shape) {
  TensorValue value;
  value.dtype = dtype;
  value.shape = shape;
  value.strides = row_major_strides(shape);
  value.absent = kUnneeded;
  return value;
}

Shape TensorValue::data_shape() const {
  Shape result = shape;
  for (const Selection& selection : region) {
    const int64_t count = std::ssize(selection.positions);
    if (selection.axis == Selection::kFlattened) return {count};
    result[selection.axis] = count;
  }
  return result;
}

void TensorValue::validate() const {
  const int64_t count = element_count(shape);
  if (strides.size() != shape.size()) {
    throw InvalidCall("shape {} has strides {}", to_string(shape),
                      to_string(strides));
  }
  if (dtype == DType::kOpaque && absent.empty()) {
    throw InvalidCall("a tensor of unknown dtype cannot have elements");
  }
  for (const Selection& selection : region) {
    const bool flat = selection.axis == Selection::kFlattened;
    if (flat ? region.size() != 1
             : selection.axis < 0 || selection.axis >= std::ssize(shape)) {
      throw InvalidCall("a region names axis {} of shape {}", selection.axis,
                        to_string(shape));
    }
    const int64_t size = flat ? count : shape[selection.axis];
    int64_t previous = -1;
    for (const int64_t position : selection.positions) {
      if (position <= previous || position >= size) {
        throw InvalidCall("a region's positions must ascend below {}", size);
      }
      previous = position;
    }
  }
}

std::string_view container_of(const Value& value) {
  const List* list = value.get_if<List>();
  const Symbol* last = list != nullptr && !list->empty()
                           ? list->back().get_if<Symbol>()
                           : nullptr;
  return last != nullptr && last->kind == "container" ? last->name
                                                      : std::string_view();
}

Tensor elements_of(const Value& value) {
  if (const auto* tensor = value.get_if<TensorValue>()) return tensor->data;
  if (const auto* real = value.get_if<double>()) return Tensor::scalar(*real);
  if (const auto* integer = value.get_if<int64_t>()) {
    return Tensor::integer_scalar(*integer);
  }
  if (const auto* flag = value.get_if<bool>()) {
    return Tensor::full(DType::kBool, {}, *flag ? 1 : 0);
  }
  if (const auto* number = value.get_if<std::complex<double>>()) {
    return Tensor::borrow(DType::kC128, {}, {}, number).clone();
  }
  return {};
}

std::string to_string(const Value& value) {
  return std::visit(Printer{}, value.content);
}

}  // namespace optape
