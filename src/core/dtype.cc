#include "core/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <limits>

namespace optape {
namespace {

using enum DTypeKind;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr std::array<DTypeInfo, 22> kTypes = {{
    {"f64", "float64", 8, kFloat, 52, -1022, DBL_MAX, true},
    {"f32", "float32", 4, kFloat, 23, -126, FLT_MAX, true},
    {"f16", "float16", 2, kFloat, 10, -14, 65504, true},
    {"bf16", "bfloat16", 2, kFloat, 7, -126, 0x1.FEp127, true},
    {"f8e4m3fn", "float8_e4m3fn", 1, kFloat, 3, -6, 448, false},
    {"f8e5m2", "float8_e5m2", 1, kFloat, 2, -14, 57344, true},
    {"f8e4m3fnuz", "float8_e4m3fnuz", 1, kFloat, 3, -7, 240, false},
    {"f8e5m2fnuz", "float8_e5m2fnuz", 1, kFloat, 2, -15, 57344, false},
    {"f8e8m0fnu", "float8_e8m0fnu", 1, kFloat, 0, -127, 0x1p127, false},
    {"i8", "int8", 1, kInteger},
    {"i16", "int16", 2, kInteger},
    {"i32", "int32", 4, kInteger},
    {"i64", "int64", 8, kInteger},
    {"u8", "uint8", 1, kInteger},
    {"u16", "uint16", 2, kInteger},
    {"u32", "uint32", 4, kInteger},
    {"u64", "uint64", 8, kInteger},
    {"bool", "bool", 1, kBool},
    {"c32", "complex32", 4, kComplex},
    {"c64", "complex64", 8, kComplex},
    {"c128", "complex128", 16, kComplex},
    {"opaque", "opaque", 1, kOpaque},
}};

// These spend the pattern of -0 on their only NaN.
bool has_unsigned_zero(DType dtype) {
  return dtype == DType::kF8E4M3FNUZ || dtype == DType::kF8E5M2FNUZ;
}

int exponent_of(double value) {
  return static_cast<int>((std::bit_cast<uint64_t>(value) >> 52) & 0x7FF) -
         1023;
}

double power_of_two(int exponent) {
  if (exponent < -1022) return std::ldexp(1.0, exponent);
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// The pattern of a non-negative value that the type holds exactly.
unsigned magnitude_bits(const DTypeInfo& type, double magnitude) {
  const int exponent = std::max(exponent_of(magnitude), type.min_exponent);
  const auto steps = static_cast<unsigned>(
      magnitude * power_of_two(type.fraction_bits - exponent));
  return (static_cast<unsigned>(exponent - type.min_exponent)
          << type.fraction_bits) +
         steps;
}

}  // namespace

const DTypeInfo& info(DType dtype) {
  return kTypes[static_cast<size_t>(dtype)];
}

std::optional<DType> find_dtype(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name || kTypes[i].long_name == name) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

DType real_part(DType dtype) {
  switch (dtype) {
    case DType::kC32:
      return DType::kF16;
    case DType::kC64:
      return DType::kF32;
    case DType::kC128:
      return DType::kF64;
    default:
      return dtype;
  }
}

double unit_roundoff(DType dtype) {
  return power_of_two(-info(dtype).fraction_bits - 1);
}

double spacing(DType dtype, double value) {
  const DTypeInfo& type = info(dtype);
  return power_of_two(std::max(exponent_of(value), type.min_exponent) -
                      type.fraction_bits);
}

double round_to(DType dtype, double value) {
  if (dtype == DType::kF64 || std::isnan(value)) return value;
  const DTypeInfo& type = info(dtype);
  double magnitude = std::abs(value);
  if (magnitude <= 2 * type.max) {
    // Adding a number whose last place is one step makes the FPU do the
    // rounding, ties to even.
    const double shift = spacing(dtype, magnitude) * 0x1p52;
    magnitude = (magnitude + shift) - shift;
  }
  if (magnitude > type.max) magnitude = type.has_infinity ? kInfinity : kNan;
  if (dtype == DType::kF8E8M0FNU) return std::max(magnitude, 0x1p-127);
  return std::copysign(magnitude, value);
}

double decode_narrow(DType dtype, uint16_t bits) {
  if (dtype == DType::kF8E8M0FNU) {
    return bits == 0xFF ? kNan : power_of_two(bits - 127);
  }
  const DTypeInfo& type = info(dtype);
  const unsigned sign = 1U << (8 * type.size - 1);
  if (bits == sign && has_unsigned_zero(dtype)) return kNan;
  const unsigned rest = bits & (sign - 1);
  const unsigned one = 1U << type.fraction_bits;
  const int field = static_cast<int>(rest >> type.fraction_bits);
  const unsigned fraction = rest & (one - 1);
  double magnitude = (field == 0 ? fraction : one + fraction) *
                     power_of_two(std::max(field, 1) - 1 + type.min_exponent -
                                  type.fraction_bits);
  if (magnitude > type.max) {
    magnitude = type.has_infinity && fraction == 0 ? kInfinity : kNan;
  }
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

uint16_t encode_narrow(DType dtype, double value) {
  const DTypeInfo& type = info(dtype);
  const double rounded = round_to(dtype, value);
  if (dtype == DType::kF8E8M0FNU) {
    return std::isnan(rounded) ? 0xFF : exponent_of(rounded) + 127;
  }
  const unsigned sign = 1U << (8 * type.size - 1);
  if (std::isnan(rounded)) return has_unsigned_zero(dtype) ? sign : sign - 1;
  if (rounded == 0 && has_unsigned_zero(dtype)) return 0;
  const unsigned rest = std::isinf(rounded)
                            ? magnitude_bits(type, type.max) + 1
                            : magnitude_bits(type, std::abs(rounded));
  return (std::signbit(rounded) ? sign : 0) | rest;
}

}  // namespace optape
