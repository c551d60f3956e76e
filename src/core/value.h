#pragma once

#include <complex>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "core/tensor.h"

namespace optape {

// The part of one axis of a large tensor that a call can touch.
struct Selection {
  // For `axis`: the positions index the flattened tensor.
  static constexpr int64_t kFlattened = -1;

  int64_t axis = 0;
  Shape positions;  // Ascending.
  // The argument that indexes this axis, if one does, and its place in the
  // argument where that is a list.
  std::string indexed_by;
  int64_t item = -1;
};

// A tensor as a call saw it: its layout in the program, and its elements.
struct TensorValue {
  DType dtype = DType::kF32;
  Shape shape;
  Shape strides;
  int64_t offset = 0;
  uint64_t storage = 0;  // Equal for views of one buffer; 0 where unknown.
  std::string device = "cpu";

  // Why there are no elements. kUnneeded is no obstacle to judging the call.
  std::string absent;
  static constexpr std::string_view kUnneeded = "not needed";

  // Where not empty, `data` holds the selected elements alone.
  std::vector<Selection> region;

  Tensor data;
  bool is_copy = false;           // `data` is not the program's own memory.
  bool is_on_device = false;      // `data` points to a DeviceReader's handle.
  std::function<Tensor()> fetch;  // Set by sources that read `data` lazily.
  // A hash of the bytes that `fetch` would read; 0 where it is not known.
  uint64_t digest = 0;

  static TensorValue of(const Tensor& tensor);
  static TensorValue without_elements(DType dtype, const Shape& shape);
  Shape data_shape() const;
  // Throws InvalidCall where the fields contradict each other.
  void validate() const;
};

// A value known by name: `kind` is dtype, device, layout or memory_format, or
// enum, or object for anything that could not be recorded.
struct Symbol {
  std::string kind;
  std::string name;
};

// Within a Graph: the result of an earlier node.
struct NodeResult {
  int64_t node = 0;
  int64_t output = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the generated code.
  auto operator<=>(const NodeResult&) const = default;
};

struct Value;
using List = std::vector<Value>;

struct Value {
  // The order is stored on tapes: append, never reorder.
  std::variant<std::monostate, bool, int64_t, double, std::complex<double>,
               std::string, Symbol, TensorValue, List, NodeResult>
      content;

  static constexpr int kMaxDepth = 32;

  template <typename T>
  const T* get_if() const {
    return std::get_if<T>(&content);
  }
  template <typename T>
  T* get_if() {
    return std::get_if<T>(&content);
  }
  bool is_none() const { return content.index() == 0; }
};

// A dict is a list of [key, value] pairs that ends in this.
inline Value dict_mark() { return {Symbol{"container", "dict"}}; }

// PyTorch's quantised tensor is a list of its codes, scales and zero points,
// and its packed linear layer one of a weight and a bias. Each ends in a symbol
// of the same kind, with one of these names.
inline constexpr std::string_view kQuantisedTensor = "quantized";
inline constexpr std::string_view kPackedLinear = "packed_linear";

// The name of the symbol that ends such a list, and else empty.
std::string_view container_of(const Value& value);

// The elements of a tensor, or a number as a tensor of rank 0. Undefined for
// anything else.
Tensor elements_of(const Value& value);

// Visits every value that is not a list, depth first.
template <typename SomeValue, typename Visit>
void for_each_leaf(SomeValue& value, const Visit& visit) {
  if (auto* list = value.template get_if<List>()) {
    for (auto& item : *list) for_each_leaf(item, visit);
  } else {
    visit(value);
  }
}

// "f32[2, 3]" for a tensor; other values much as Python prints them.
std::string to_string(const Value& value);

}  // namespace optape
