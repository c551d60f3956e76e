#include "formats/array.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/error.h"
#include "core/limits.h"
#include "core/packed.h"
#include "core/text.h"

namespace optape {
namespace {

using Kind = ElementType::Kind;

constexpr std::array<std::pair<std::string_view, DType>, 13> kNamedTypes = {{
    {"f16", DType::kF16},
    {"f32", DType::kF32},
    {"f64", DType::kF64},
    {"bf16", DType::kBF16},
    {"f8E4M3FN", DType::kF8E4M3FN},
    {"f8E5M2", DType::kF8E5M2},
    {"f8E4M3FNUZ", DType::kF8E4M3FNUZ},
    {"f8E5M2FNUZ", DType::kF8E5M2FNUZ},
    {"f8E8M0FNU", DType::kF8E8M0FNU},
    {"i1", DType::kBool},
    {"cf32", DType::kC32},
    {"cf64", DType::kC64},
    {"cf128", DType::kC128},
}};

// The kinds that are spelled as a prefix and a width.
constexpr std::array<std::pair<std::string_view, Kind>, 4> kPrefixes = {{
    {"i", Kind::kSignless},
    {"si", Kind::kSigned},
    {"ui", Kind::kUnsigned},
    {"*", Kind::kOpaque},
}};

std::optional<int64_t> parse_size(std::string_view text) {
  if (text != "0" && (text.starts_with('0') || text.starts_with('-'))) {
    return std::nullopt;
  }
  return parse_integer(text);
}

}  // namespace

ElementType ElementType::of(DType dtype) {
  const Kind kind = dtype == DType::kBool                        ? Kind::kBool
                    : is_integral(dtype) && info(dtype).bits < 8 ? Kind::kOpaque
                    : is_float(dtype)                            ? Kind::kFloat
                    : is_complex(dtype)  ? Kind::kComplex
                    : is_unsigned(dtype) ? Kind::kUnsigned
                    : is_integral(dtype) ? Kind::kSignless
                                         : Kind::kOpaque;
  return {kind, 8 * size_of(dtype), dtype};
}

std::optional<ElementType> ElementType::find(std::string_view name) {
  for (const auto& [known, dtype] : kNamedTypes) {
    if (name == known) return of(dtype);
  }
  // IREE has no names for the quantised types, and its i4 is packed.
  if (const std::optional<DType> own = find_dtype(name);
      own > DType::kOpaque && name == info(*own).long_name)
    return of(*own);
  for (const auto& [prefix, kind] : kPrefixes) {
    if (!name.starts_with(prefix)) continue;
    const int64_t bits = parse_size(name.substr(prefix.size())).value_or(0);
    const bool packs = kind != Kind::kOpaque && (bits == 2 || bits == 4);
    if (bits == 0 || bits > 255 || (bits % 8 != 0 && !packs)) break;
    const std::optional<DType> dtype = find_dtype(
        (kind == Kind::kUnsigned ? "u" : "i") + std::to_string(bits));
    return ElementType{
        kind, bits,
        dtype && kind != Kind::kOpaque && !packs ? *dtype : DType::kOpaque};
  }
  return std::nullopt;
}

std::string ElementType::name() const {
  if (dtype > DType::kOpaque) return std::string(info(dtype).long_name);
  for (const auto& [known, known_dtype] : kNamedTypes) {
    if (dtype == known_dtype) return std::string(known);
  }
  const auto* prefix = std::ranges::find_if(
      kPrefixes, [&](const auto& entry) { return entry.second == kind; });
  return fmt::format("{}{}", prefix->first, bits);
}

bool ElementType::matches(const ElementType& other) const {
  const bool both_signed = kind <= Kind::kSigned && other.kind <= Kind::kSigned;
  return (both_signed || kind == other.kind) && bits == other.bits &&
         dtype == other.dtype;
}

ArrayType ArrayType::parse(std::string_view text) {
  Words parts = split(text, 'x');
  // Some names have an x of their own.
  if (const size_t count = parts.size();
      count > 1 &&
      ElementType::find(trim(parts[count - 2] + "x" + parts.back()))) {
    parts[count - 2] += "x" + parts.back();
    parts.pop_back();
  }
  const std::optional<ElementType> element =
      ElementType::find(trim(parts.back()));
  if (!element) {
    throw Error(
        "'{}' is not an element type; there are i1, iN, siN, uiN, f16, f32, "
        "f64, bf16, f8E4M3FN, f8E5M2, f8E4M3FNUZ, f8E5M2FNUZ, f8E8M0FNU, cf64, "
        "cf128 and *N, and the data follows an =",
        parts.back());
  }
  parts.pop_back();
  if (std::ssize(parts) > kMostAxes)
    throw Error("the rank exceeds {}", kMostAxes);
  ArrayType type{{}, *element};
  for (const std::string& part : parts) {
    const std::optional<int64_t> size = parse_size(trim(part));
    if (!size) {
      throw Error("'{}' is not a size; write a whole decimal number", part);
    }
    type.shape.push_back(*size);
  }
  return type;
}

std::string ArrayType::name() const {
  std::string text;
  for (const int64_t size : shape) text += fmt::format("{}x", size);
  return text + element.name();
}

int64_t ArrayType::byte_count() const {
  return (element_count(concatenate(shape, {element.bits})) + 7) / 8;
}

Array Array::empty(const ArrayType& type) {
  return {type, Tensor::empty(DType::kU8, {type.byte_count()})};
}

Array Array::zeros(const ArrayType& type) {
  Array array = empty(type);
  std::memset(array.bytes.data(), 0, array.bytes.numel());
  return array;
}

Array Array::of(const Tensor& tensor) {
  return {ArrayType::of(tensor.dtype(), tensor.shape()), tensor.as_bytes()};
}

Tensor Array::tensor() const {
  if (type.element.is_integer() && type.element.bits == 4) {
    const bool has_sign = type.element.kind != Kind::kUnsigned;
    return as_format(bytes, has_sign ? DType::kI4x2 : DType::kU4x2)
        .as_real()
        .narrow(0, 0, element_count(type.shape))
        .to(has_sign ? DType::kI4 : DType::kU4)
        .reshape(type.shape);
  }
  if (type.element.dtype == DType::kOpaque) {
    throw InvalidCall(
        "elements of type {} can be copied, but not computed with",
        type.element.name());
  }
  return bytes.reinterpret(type.element.dtype, type.shape);
}

Array Array::retyped(const ArrayType& given) const {
  const bool is_free =
      type.element.kind == Kind::kOpaque || given.element.kind == Kind::kOpaque;
  if (given.byte_count() != bytes.numel() ||
      !(is_free || given.element.matches(type.element))) {
    throw Error("it holds {}, which cannot be read as {}", type.name(),
                given.name());
  }
  return {given, bytes};
}

}  // namespace optape
