#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/file.h"
#include "core/tensor.h"

namespace optape {

// An element type as IREE spells it. Unlike a DType it tells i32 from si32, and
// covers types that nothing here computes with, such as i2 and *24.
struct ElementType {
  enum class Kind : uint8_t {
    kSignless,
    kSigned,
    kUnsigned,
    kBool,
    kFloat,
    kComplex,
    kOpaque,
  };

  Kind kind = Kind::kOpaque;
  int64_t bits = 8;
  DType dtype = DType::kOpaque;  // Where there is one.

  // Signed integers become signless, as compiled functions return them.
  static ElementType of(DType dtype);
  static ElementType opaque(int64_t bits) { return {Kind::kOpaque, bits}; }
  static std::optional<ElementType> find(std::string_view name);

  std::string name() const;
  bool is_integer() const { return kind <= Kind::kUnsigned; }
  // Whether both mean the same numbers: signless integers match signed ones.
  bool matches(const ElementType& other) const;
};

struct ArrayType {
  Shape shape;
  ElementType element;

  // "2x3xf32", or "f32" for rank 0. Throws Error with the cause.
  static ArrayType parse(std::string_view text);
  static ArrayType of(DType dtype, Shape shape) {
    return {std::move(shape), ElementType::of(dtype)};
  }
  std::string name() const;
  // Elements narrower than a byte are packed, the first in the lowest bits.
  int64_t byte_count() const;
};

// Dense row-major elements of any type.
struct Array {
  ArrayType type;
  Tensor bytes;  // u8, of rank 1.
  // What its file says that the bytes along its last axis are. A compiled
  // function takes them as bytes, and a core op as these blocks.
  std::optional<DType> blocks = std::nullopt;

  static Array empty(const ArrayType& type);
  static Array zeros(const ArrayType& type);
  static Array of(const Tensor& tensor);

  Bytes content() const {
    return {bytes.data(), static_cast<size_t>(bytes.numel())};
  }
  // Throws InvalidCall for a type that has no DType.
  Tensor tensor() const;
  // The same bytes under the type that a user gives them. Throws Error where
  // that contradicts this array's own, unless that is opaque.
  Array retyped(const ArrayType& given) const;
};

}  // namespace optape
