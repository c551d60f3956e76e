#include "core/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <vector>

#include "core/convert_vectors.h"
#include "core/error.h"

namespace optape {
namespace {

struct Run {
  const void* source;
  int64_t source_stride;
  void* target;
  int64_t target_stride;
  int64_t count;
};

template <typename From, typename To, typename Function>
void transform(const Run& run, Function function) {
  const From* __restrict source = static_cast<const From*>(run.source);
  To* __restrict target = static_cast<To*>(run.target);
  const int64_t count = run.count;
  if (run.source_stride == 1 && run.target_stride == 1) {
    for (int64_t i = 0; i < count; ++i) target[i] = function(source[i]);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    target[i * run.target_stride] = function(source[i * run.source_stride]);
  }
}

template <typename From, typename To>
void cast(const Run& run) {
  transform<From, To>(run, [](From value) { return static_cast<To>(value); });
}

void copy(int64_t size, const Run& run) {
  switch (size) {
    case 1:
      return cast<uint8_t, uint8_t>(run);
    case 2:
      return cast<uint16_t, uint16_t>(run);
    case 4:
      return cast<uint32_t, uint32_t>(run);
    case 8:
      return cast<uint64_t, uint64_t>(run);
    default:
      for (int64_t i = 0; i < run.count; ++i) {
        std::memcpy(
            static_cast<std::byte*>(run.target) + i * run.target_stride * size,
            static_cast<const std::byte*>(run.source) +
                i * run.source_stride * size,
            size);
      }
  }
}

// Every value of a narrow float, by bit pattern.
const float* decoded_values(DType dtype) {
  constexpr size_t kSlots = static_cast<size_t>(DType::kF6E3M2FN) + 1;
  static std::array<std::vector<float>, kSlots> tables;
  static std::array<std::once_flag, kSlots> built;
  const auto slot = static_cast<size_t>(dtype);
  std::call_once(built.at(slot), [&] {
    for (int bits = 0; bits < 1 << (8 * size_of(dtype)); ++bits) {
      tables[slot].push_back(static_cast<float>(decode_narrow(dtype, bits)));
    }
  });
  return tables[slot].data();
}

template <typename To>
void widen(DType from, const Run& run) {
  switch (from) {
    case DType::kF64:
      return cast<double, To>(run);
    case DType::kF32:
      return cast<float, To>(run);
    case DType::kBF16:
      return transform<uint16_t, To>(run, [](uint32_t bits) {
        return static_cast<To>(std::bit_cast<float>(bits << 16));
      });
    case DType::kI4:
      return transform<uint8_t, To>(
          run, [](int bits) { return static_cast<To>(((bits & 15) ^ 8) - 8); });
    case DType::kU4:
      return transform<uint8_t, To>(
          run, [](int bits) { return static_cast<To>(bits & 15); });
    case DType::kQI8:
    case DType::kI8:
      return cast<int8_t, To>(run);
    case DType::kI16:
      return cast<int16_t, To>(run);
    case DType::kQI32:
    case DType::kI32:
      return cast<int32_t, To>(run);
    case DType::kI64:
      return cast<int64_t, To>(run);
    case DType::kQU8:
    case DType::kU8:
      return cast<uint8_t, To>(run);
    case DType::kU16:
      return cast<uint16_t, To>(run);
    case DType::kU32:
      return cast<uint32_t, To>(run);
    case DType::kU64:
      return cast<uint64_t, To>(run);
    case DType::kBool:
      return transform<uint8_t, To>(
          run, [](uint8_t byte) { return static_cast<To>(byte != 0); });
    default:
      const auto look_up = [values = decoded_values(from)](unsigned bits) {
        return static_cast<To>(values[bits]);
      };
      return size_of(from) == 2 ? transform<uint16_t, To>(run, look_up)
                                : transform<uint8_t, To>(run, look_up);
  }
}

uint64_t integer_bits(int64_t value) { return value; }

// C++ leaves values out of range undefined; here they become 0.
uint64_t integer_bits(double value) {
  if (value >= 0x1p63 && value < 0x1p64) return static_cast<uint64_t>(value);
  return value >= -0x1p63 && value < 0x1p63 ? static_cast<int64_t>(value) : 0;
}

template <typename From>
void store_integral(DType to, const Run& run) {
  if (to == DType::kBool) {
    return transform<From, uint8_t>(run, [](From x) { return x != 0; });
  }
  const auto bits = [](From value) { return integer_bits(value); };
  switch (size_of(to)) {
    case 1:
      return transform<From, uint8_t>(
          run, [mask = (1U << info(to).bits) - 1](From value) {
            return integer_bits(value) & mask;
          });
    case 2:
      return transform<From, uint16_t>(run, bits);
    case 4:
      return transform<From, uint32_t>(run, bits);
    default:
      return transform<From, uint64_t>(run, bits);
  }
}

void store_doubles(DType to, const Run& run) {
  if (is_integral(to)) return store_integral<double>(to, run);
  const auto encode = [to](double value) { return encode_narrow(to, value); };
  size_of(to) == 2 ? transform<double, uint16_t>(run, encode)
                   : transform<double, uint8_t>(run, encode);
}

template <typename Wide, typename Store>
void convert_through(DType from, DType to, const Run& run, Store store) {
  std::array<Wide, 256> buffer;
  const auto* source = static_cast<const std::byte*>(run.source);
  auto* target = static_cast<std::byte*>(run.target);
  for (int64_t done = 0; done < run.count; done += std::ssize(buffer)) {
    const int64_t count = std::min(std::ssize(buffer), run.count - done);
    widen<Wide>(from, {source + done * run.source_stride * size_of(from),
                       run.source_stride, buffer.data(), 1, count});
    store(to,
          {buffer.data(), 1, target + done * run.target_stride * size_of(to),
           run.target_stride, count});
  }
}

}  // namespace

void convert(DType from, const void* source, int64_t source_stride, DType to,
             void* target, int64_t target_stride, int64_t count) {
  if (from != to && source_stride == 1 && target_stride == 1 && count >= 32) {
    const int64_t done = convert_vectors(from, source, to, target, count);
    source = static_cast<const std::byte*>(source) + done * size_of(from);
    target = static_cast<std::byte*>(target) + done * size_of(to);
    count -= done;
    if (count == 0) return;
  }
  const Run run{source, source_stride, target, target_stride, count};
  if (from == to) return copy(size_of(to), run);
  if (std::max(info(from).kind, info(to).kind) > DTypeKind::kFloat) {
    throw Unsupported("no conversion from {} to {}", name_of(from),
                      name_of(to));
  }
  if (to == DType::kF64) return widen<double>(from, run);
  if (to == DType::kF32) return widen<float>(from, run);
  if (is_integral(from) && is_integral(to)) {
    return convert_through<int64_t>(from, to, run, store_integral<int64_t>);
  }
  convert_through<double>(from, to, run, store_doubles);
}

}  // namespace optape
