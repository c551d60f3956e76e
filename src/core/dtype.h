#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace optape {

// Tapes store these codes. A new type takes the next one, and a row in
// dtype.cc.
enum class DType : uint8_t {
  kF64 = 0,
  kF32 = 1,
  kF16 = 2,
  kBF16 = 3,
  kF8E4M3FN = 4,
  kF8E5M2 = 5,
  kF8E4M3FNUZ = 6,
  kF8E5M2FNUZ = 7,
  kF8E8M0FNU = 8,
  kI8 = 9,
  kI16 = 10,
  kI32 = 11,
  kI64 = 12,
  kU8 = 13,
  kU16 = 14,
  kU32 = 15,
  kU64 = 16,
  kBool = 17,
  kC32 = 18,
  kC64 = 19,
  kC128 = 20,
  kOpaque = 21,  // Any other type: listed, never read.
  // These take a whole byte each, and use its lowest bits.
  kI4 = 22,
  kU4 = 23,
  kF4E2M1FN = 24,
  kF6E2M3FN = 25,
  kF6E3M2FN = 26,
  // The codes of PyTorch's quantised tensors.
  kQI8 = 27,
  kQU8 = 28,
  kQI32 = 29,
  // One element of these is a block of several values.
  kI4x2 = 30,
  kU4x2 = 31,
  kF4x2 = 32,
  kMXFP8 = 33,
  kMXFP4 = 34,
  kNVFP4 = 35,
  kGgmlQ8 = 36,
  kGgmlQ4 = 37,
  kGgmlQ4K = 38,
  kGgmlQ6K = 39,
};

// Ordered as type promotion ranks them.
enum class DTypeKind : uint8_t {
  kBool,
  kInteger,
  kFloat,
  kComplex,
  kPacked,
  kOpaque
};

// What a value beyond a floating-point type's range is rounded to.
enum class Overflow : uint8_t { kInfinity, kNan, kSaturation };

// Which signs a type has.
enum class Signs : uint8_t {
  kBoth,
  kNoNegativeZero,  // The pattern of -0 is the type's only NaN.
  kUnsigned,
};

// How one element of a packed type holds its values.
struct Packing {
  int values = 1;
  DType code = DType::kOpaque;
  int group = 1;     // So many values share a scale, or else a byte.
  int codes_at = 0;  // Places are in bytes.
  int scale_count = 0;
  DType scale = DType::kOpaque;
  int scales_at = 0;
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;       // "bf16"
  std::string_view long_name;  // As NumPy and PyTorch spell it: "bfloat16".
  DTypeKind kind;
  int bits;
  Signs signs = Signs::kBoth;
  // These say how a floating-point type rounds, always to the nearest value.
  int fraction_bits = 0;
  int min_exponent = 0;  // Of the smallest normal number.
  double max = 0;
  Overflow overflow = Overflow::kNan;
  Packing packing = {};
  int size = (bits + 7) / 8;  // Of one element, in bytes.
  bool has_infinity = overflow == Overflow::kInfinity;
};

const DTypeInfo& info(DType dtype);
std::optional<DType> find_dtype(std::string_view name);
// Nothing for a code that this version does not know.
std::optional<DType> dtype_with_code(int64_t code);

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
  return is_integral(dtype) && info(dtype).signs == Signs::kUnsigned;
}
inline bool is_packed(DType dtype) {
  return info(dtype).kind == DTypeKind::kPacked;
}
// Types of at most 8 bits to a value, in which quantised tensors are kept.
inline bool holds_codes(DType dtype) {
  return is_packed(dtype) || (size_of(dtype) == 1 && dtype != DType::kBool &&
                              dtype != DType::kOpaque);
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
// infinity, or NaN in the types that have none, or else the largest value.
double round_to(DType dtype, double value);

// The bit patterns of the floats of up to 16 bits.
double decode_narrow(DType dtype, uint16_t bits);
uint16_t encode_narrow(DType dtype, double value);

}  // namespace optape
