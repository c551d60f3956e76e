#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace optape {

// The numbers are stored on tapes: append, never reorder.
enum class DType : uint8_t {
  kF64,
  kF32,
  kF16,
  kBF16,
  kF8E4M3FN,
  kF8E5M2,
  kF8E4M3FNUZ,
  kF8E5M2FNUZ,
  kF8E8M0FNU,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kBool,
  kC32,
  kC64,
  kC128,
  kOpaque,  // Quantised and packed types: listed, never read.
};

// Ordered as type promotion ranks them.
enum class DTypeKind : uint8_t { kBool, kInteger, kFloat, kComplex, kOpaque };

struct DTypeInfo {
  std::string_view name;       // "bf16"
  std::string_view long_name;  // As NumPy and PyTorch spell it: "bfloat16".
  int size;
  DTypeKind kind;
  // The rest describes floating-point types only.
  int fraction_bits = 0;
  int min_exponent = 0;  // Of the smallest normal number.
  double max = 0;
  bool has_infinity = false;
};

const DTypeInfo& info(DType dtype);
std::optional<DType> find_dtype(std::string_view name);

inline std::string_view name_of(DType dtype) { return info(dtype).name; }
inline int64_t size_of(DType dtype) { return info(dtype).size; }
inline bool is_float(DType dtype) {
  return info(dtype).kind == DTypeKind::kFloat;
}
inline bool is_complex(DType dtype) {
  return info(dtype).kind == DTypeKind::kComplex;
}
// Integers and bool.
inline bool is_integral(DType dtype) {
  return info(dtype).kind <= DTypeKind::kInteger;
}
inline bool is_unsigned(DType dtype) {
  return dtype >= DType::kU8 && dtype <= DType::kBool;
}
// Floats narrower than f32.
inline bool is_narrow_float(DType dtype) {
  return is_float(dtype) && size_of(dtype) < 4;
}

// The type of each half of a complex number; any other type is its own.
DType real_part(DType dtype);

// The largest relative error of rounding to a floating-point type.
double unit_roundoff(DType dtype);

// The distance between neighbouring values of a floating-point type around
// `value`. At a power of two it is the wider gap, the one away from zero.
double spacing(DType dtype, double value);

// The nearest value of a floating-point type, ties to even. Overflow gives
// infinity, or NaN in the types that have none.
double round_to(DType dtype, double value);

// The bit patterns of the 8-bit and 16-bit floats.
double decode_narrow(DType dtype, uint16_t bits);
uint16_t encode_narrow(DType dtype, double value);

}  // namespace optape
