// Writes the values of a call in the JSON of docs/c-api.md, if they are plain:
// dense tensors on the CPU, numbers, a few symbols, and lists of those. The
// text means the same as what python/optape/_hook/tensors.py writes.

#pragma once

#include <ATen/core/TensorBody.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type_base.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

namespace optape {

// By ScalarType. Empty for those that optape cannot read.
inline std::array<std::string, 256> dtype_names;

inline const std::string& name_of(c10::ScalarType type) {
  return dtype_names[static_cast<uint8_t>(type)];
}

// The dispatcher passes PyTorch's enums as integers, so only the schema tells.
enum class Symbol : uint8_t { kNone, kDtype, kLayout, kMemoryFormat };

inline Symbol symbol_of(c10::TypePtr type) {
  if (type->kind() == c10::TypeKind::OptionalType)
    type = type->containedType(0);
  const c10::TypeKind kind = type->kind();
  return kind == c10::TypeKind::ScalarTypeType     ? Symbol::kDtype
         : kind == c10::TypeKind::LayoutType       ? Symbol::kLayout
         : kind == c10::TypeKind::MemoryFormatType ? Symbol::kMemoryFormat
                                                   : Symbol::kNone;
}

// Visits the tensors in a value, apart from those that stand for a number.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef())
      for_each_tensor(item, visit);
  } else if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && !tensor.unsafeGetTensorImpl()->is_wrapped_number())
      visit(tensor);
  }
}

inline bool is_none(const c10::IValue& value) {
  return value.isNone() || (value.isTensor() && !value.toTensor().defined());
}

class Description {
 public:
  explicit Description(std::string_view start) {
    text.reserve(1024);
    text = start;
  }

  // Without `has_data`, tensors are listed as not needed.
  void add(const c10::IValue& value, bool has_data,
           Symbol symbol = Symbol::kNone) {
    if (is_none(value)) {
      text += "null";
    } else if (value.isTensor()) {
      add_tensor(value.toTensor(), has_data);
    } else if (value.isInt() && symbol != Symbol::kNone) {
      add_symbol(symbol, value.toInt());
    } else if (value.isInt()) {
      add_number(value.toInt());
    } else if (value.isDouble()) {
      add_real(value.toDouble());
    } else if (value.isBool()) {
      text += value.toBool() ? "true" : "false";
    } else if (value.isList()) {
      text += '[';
      for (const c10::IValue& item : value.toListRef()) {
        add(item, has_data);
        text += ',';
      }
      close(']');
    } else if (value.isDevice() && value.toDevice().is_cpu()) {
      add_named("device", value.toDevice().str());
    } else if (value.isString() && is_word(value.toStringRef())) {
      text += '"' + value.toStringRef() + '"';
    } else {
      refuse();
    }
  }

  // Ends a list or an object, each of whose items was followed by a comma.
  void close(char bracket) {
    if (text.back() == ',') text.pop_back();
    text += bracket;
  }

  std::string text;
  std::vector<const void*> buffers;
  bool is_plain = true;

 private:
  static bool is_word(const std::string& word) {
    return std::ranges::all_of(word, [](char letter) {
      return letter == '_' || (letter >= 'a' && letter <= 'z');
    });
  }

  void refuse() {
    is_plain = false;
    add_named("object", "result that optape could not describe");
  }

  void add_named(std::string_view kind, std::string_view name) {
    text.append("{\"").append(kind).append("\":\"").append(name).append("\"}");
  }

  template <typename... Number>
  void add_number(Number... number) {
    std::array<char, 32> digits{};
    text.append(digits.data(),
                std::to_chars(digits.begin(), digits.end(), number...).ptr);
  }

  void add_real(double number) {
    if (std::isfinite(number)) {
      add_number(number, std::chars_format::scientific);
    } else {
      add_named("float", std::isnan(number) ? "nan"
                         : number > 0       ? "inf"
                                            : "-inf");
    }
  }

  void add_sizes(c10::IntArrayRef sizes) {
    for (const int64_t size : sizes) {
      add_number(size);
      text += ',';
    }
    close(']');
  }

  void add_symbol(Symbol symbol, int64_t code) {
    constexpr std::array<std::string_view, 4> kFormats = {
        "contiguous_format", "preserve_format", "channels_last",
        "channels_last_3d"};
    const auto place = static_cast<uint8_t>(code);
    if (symbol == Symbol::kDtype && !dtype_names[place].empty()) {
      add_named("dtype", dtype_names[place]);
    } else if (symbol == Symbol::kLayout &&
               static_cast<c10::Layout>(code) == c10::kStrided) {
      add_named("layout", "strided");
    } else if (symbol == Symbol::kMemoryFormat && place < kFormats.size()) {
      add_named("memory_format", kFormats[place]);
    } else {
      refuse();
    }
  }

  // Python sees such a tensor as the number that it was made from.
  void add_wrapped_number(const at::Tensor& tensor) {
    const c10::ScalarType type = tensor.scalar_type();
    if (type == c10::kDouble) {
      add_real(*tensor.const_data_ptr<double>());
    } else if (type == c10::kLong) {
      add_number(*tensor.const_data_ptr<int64_t>());
    } else if (type == c10::kBool) {
      add(*tensor.const_data_ptr<bool>(), false);
    } else {
      refuse();
    }
  }

  void add_tensor(const at::Tensor& tensor, bool has_data) {
    using Key = c10::DispatchKey;
    // Any other key makes it sparse, lazy, nested, a subclass or the like.
    constexpr c10::DispatchKeySet kPlain(
        {Key::CPU, Key::ADInplaceOrView, Key::AutogradCPU, Key::AutocastCPU});
    if (!tensor.is_cpu() || !kPlain.isSupersetOf(tensor.key_set()) ||
        !tensor.has_storage() || name_of(tensor.scalar_type()).empty() ||
        (tensor.numel() > 0 && tensor.storage().data() == nullptr))
      return refuse();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
      return add_wrapped_number(tensor);
    text += R"({"tensor":{"dtype":")";
    text += name_of(tensor.scalar_type());
    text += R"(","shape":[)";
    add_sizes(tensor.sizes());
    text += R"(,"strides":[)";
    add_sizes(tensor.strides());
    text += R"(,"offset":)";
    add_number(tensor.storage_offset());
    text += has_data ? "}}" : R"(,"absent":"not needed"}})";
    if (has_data) buffers.push_back(tensor.const_data_ptr());
  }
};

}  // namespace optape
