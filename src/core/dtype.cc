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
using enum Signs;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr DTypeInfo packed(DType dtype, std::string_view name, int bytes,
                           Packing packing, std::string_view long_name = {}) {
  return {.dtype = dtype,
          .name = name,
          .long_name = long_name.empty() ? name : long_name,
          .kind = kPacked,
          .bits = 8 * bytes,
          .packing = packing};
}

constexpr auto kTypes = std::to_array<DTypeInfo>({
    {DType::kF64, "f64", "float64", kFloat, 64, kBoth, 52, -1022, DBL_MAX,
     Overflow::kInfinity},
    {DType::kF32, "f32", "float32", kFloat, 32, kBoth, 23, -126, FLT_MAX,
     Overflow::kInfinity},
    {DType::kF16, "f16", "float16", kFloat, 16, kBoth, 10, -14, 65504,
     Overflow::kInfinity},
    {DType::kBF16, "bf16", "bfloat16", kFloat, 16, kBoth, 7, -126, 0x1.FEp127,
     Overflow::kInfinity},
    {DType::kF8E4M3FN, "f8e4m3fn", "float8_e4m3fn", kFloat, 8, kBoth, 3, -6,
     448},
    {DType::kF8E5M2, "f8e5m2", "float8_e5m2", kFloat, 8, kBoth, 2, -14, 57344,
     Overflow::kInfinity},
    {DType::kF8E4M3FNUZ, "f8e4m3fnuz", "float8_e4m3fnuz", kFloat, 8,
     kNoNegativeZero, 3, -7, 240},
    {DType::kF8E5M2FNUZ, "f8e5m2fnuz", "float8_e5m2fnuz", kFloat, 8,
     kNoNegativeZero, 2, -15, 57344},
    {DType::kF8E8M0FNU, "f8e8m0fnu", "float8_e8m0fnu", kFloat, 8, kUnsigned, 0,
     -127, 0x1p127},
    {DType::kI8, "i8", "int8", kInteger, 8},
    {DType::kI16, "i16", "int16", kInteger, 16},
    {DType::kI32, "i32", "int32", kInteger, 32},
    {DType::kI64, "i64", "int64", kInteger, 64},
    {DType::kU8, "u8", "uint8", kInteger, 8, kUnsigned},
    {DType::kU16, "u16", "uint16", kInteger, 16, kUnsigned},
    {DType::kU32, "u32", "uint32", kInteger, 32, kUnsigned},
    {DType::kU64, "u64", "uint64", kInteger, 64, kUnsigned},
    {DType::kBool, "bool", "bool", kBool, 8, kUnsigned},
    {DType::kC32, "c32", "complex32", kComplex, 32},
    {DType::kC64, "c64", "complex64", kComplex, 64},
    {DType::kC128, "c128", "complex128", kComplex, 128},
    {DType::kOpaque, "opaque", "opaque", kOpaque, 8},
    {DType::kI4, "i4", "int4", kInteger, 4},
    {DType::kU4, "u4", "uint4", kInteger, 4, kUnsigned},
    {DType::kF4E2M1FN, "f4e2m1fn", "float4_e2m1fn", kFloat, 4, kBoth, 1, 0, 6,
     Overflow::kSaturation},
    {DType::kF6E2M3FN, "f6e2m3fn", "float6_e2m3fn", kFloat, 6, kBoth, 3, 0, 7.5,
     Overflow::kSaturation},
    {DType::kF6E3M2FN, "f6e3m2fn", "float6_e3m2fn", kFloat, 6, kBoth, 2, -2, 28,
     Overflow::kSaturation},
    {DType::kQI8, "qint8", "qint8", kInteger, 8},
    {DType::kQU8, "quint8", "quint8", kInteger, 8, kUnsigned},
    {DType::kQI32, "qint32", "qint32", kInteger, 32},
    packed(DType::kI4x2, "i4x2", 1, {2, DType::kI4, 2}, "int4_x2"),
    packed(DType::kU4x2, "u4x2", 1, {2, DType::kU4, 2}, "uint4_x2"),
    packed(DType::kF4x2, "f4x2", 1, {2, DType::kF4E2M1FN, 2},
           "float4_e2m1fn_x2"),
    packed(DType::kMXFP8, "mxfp8", 33,
           {32, DType::kF8E4M3FN, 32, 1, 1, DType::kF8E8M0FNU}),
    packed(DType::kMXFP4, "mxfp4", 17,
           {32, DType::kF4E2M1FN, 32, 1, 1, DType::kF8E8M0FNU}),
    packed(DType::kNVFP4, "nvfp4", 36,
           {64, DType::kF4E2M1FN, 16, 4, 4, DType::kF8E4M3FN}),
    packed(DType::kGgmlQ8, "q8_0", 34, {32, DType::kI8, 32, 2, 1, DType::kF16}),
    packed(DType::kGgmlQ4, "q4_0", 18, {32, DType::kI4, 32, 2, 1, DType::kF16}),
    packed(DType::kGgmlQ4K, "q4_k", 144,
           {256, DType::kU4, 32, 16, 2, DType::kF16}),
    packed(DType::kGgmlQ6K, "q6_k", 210,
           {256, DType::kI8, 16, 0, 1, DType::kF16, 208}),
});
static_assert(std::ranges::all_of(
                  kTypes,
                  [](const DTypeInfo& type) {
                    return &type == &kTypes[static_cast<size_t>(type.dtype)];
                  }),
              "each row lies at its code");

bool has_unsigned_zero(DType dtype) {
  return info(dtype).signs == kNoNegativeZero;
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
  for (const DTypeInfo& type : kTypes) {
    if (type.name == name || type.long_name == name) return type.dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_with_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kTypes)) return std::nullopt;
  return kTypes[code].dtype;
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
  if (magnitude > type.max) {
    magnitude = type.overflow == Overflow::kSaturation ? type.max
                : type.has_infinity                    ? kInfinity
                                                       : kNan;
  }
  if (dtype == DType::kF8E8M0FNU) return std::max(magnitude, 0x1p-127);
  return std::copysign(magnitude, value);
}

double decode_narrow(DType dtype, uint16_t bits) {
  if (dtype == DType::kF8E8M0FNU) {
    return bits == 0xFF ? kNan : power_of_two(bits - 127);
  }
  const DTypeInfo& type = info(dtype);
  const unsigned sign = 1U << (type.bits - 1);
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
  const unsigned sign = 1U << (type.bits - 1);
  if (std::isnan(rounded)) return has_unsigned_zero(dtype) ? sign : sign - 1;
  if (rounded == 0 && has_unsigned_zero(dtype)) return 0;
  const unsigned rest = std::isinf(rounded)
                            ? magnitude_bits(type, type.max) + 1
                            : magnitude_bits(type, std::abs(rounded));
  return (std::signbit(rounded) ? sign : 0) | rest;
}

}  // namespace optape
