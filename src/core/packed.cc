#include "core/packed.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/convert.h"
#include "core/error.h"

namespace optape {
namespace {

using CodeTable = std::array<double, 16>;

CodeTable table_of(DType code, unsigned flipped = 0) {
  CodeTable table;
  for (unsigned bits = 0; bits < table.size(); ++bits) {
    const auto byte = static_cast<uint8_t>(bits ^ flipped);
    convert(code, &byte, 1, DType::kF64, &table[bits], 1, 1);
  }
  return table;
}

// Q4_0 adds 8 to a signed code, which flips its highest bit.
unsigned flipped_bits(DType dtype) { return dtype == DType::kGgmlQ4 ? 8 : 0; }

const CodeTable& nibble_codes(DType dtype) {
  static const std::array kTables = {
      table_of(DType::kI4, flipped_bits(DType::kGgmlQ4)), table_of(DType::kU4),
      table_of(DType::kF4E2M1FN)};
  return kTables.at(dtype == DType::kGgmlQ4    ? 0
                    : dtype == DType::kGgmlQ4K ? 1
                                               : 2);
}

// In each run of `run` codes, the low nibbles come first and then the high.
void unpack_nibbles(const CodeTable& table, const uint8_t* __restrict bytes,
                    int64_t count, int run, double* __restrict codes) {
  for (int64_t first = 0; first < count; first += run) {
    for (int i = 0; i < run / 2; ++i, ++bytes) {
      codes[first + i] = table[*bytes & 15];
      codes[first + run / 2 + i] = table[*bytes >> 4];
    }
  }
}

// Integer codes become bytes first, since those are widened by the vector unit.
void unpack_integer_pairs(bool has_sign, const uint8_t* __restrict bytes,
                          int64_t count, double* codes) {
  constexpr int64_t kBatch = 1024;
  std::array<int8_t, 2 * kBatch> wide;
  const int8_t sign = has_sign ? 8 : 0;
  for (; count > 0; count -= kBatch, bytes += kBatch, codes += 2 * kBatch) {
    const int64_t size = std::min(count, kBatch);
    for (int64_t i = 0; i < size; ++i) {
      wide[2 * i] = static_cast<int8_t>(((bytes[i] & 15) ^ sign) - sign);
      wide[2 * i + 1] = static_cast<int8_t>((bytes[i] >> 4 ^ sign) - sign);
    }
    convert(DType::kI8, wide.data(), 1, DType::kF64, codes, 1, 2 * size);
  }
}

// Each half of the block has 64 bytes of low nibbles, and 32 bytes that hold
// the upper two bits of its four quarters.
void unpack_q6_k(const uint8_t* __restrict block, double* __restrict codes) {
  for (int64_t part = 0; part < 8; ++part) {
    const uint8_t* low = block + part / 4 * 64 + part % 2 * 32;
    const uint8_t* high = block + 128 + part / 4 * 32;
    for (int i = 0; i < 32; ++i) {
      codes[32 * part + i] = ((low[i] >> (part % 4 / 2 * 4) & 15) |
                              (high[i] >> (part % 4 * 2) & 3) << 4) -
                             32;
    }
  }
}

double scale_in(const Packing& packing, const uint8_t* block, int64_t index) {
  const int64_t size = size_of(packing.scale);
  uint16_t bits = 0;
  std::memcpy(&bits, block + packing.scales_at + index * size, size);
  // NVFP4's scale has no sign, and ggml reads its one NaN as zero.
  if (packing.scale == DType::kF8E4M3FN) bits = bits == 0x7F ? 0 : bits & 0x7F;
  return decode_narrow(packing.scale, bits);
}

// Q4_K has a 6-bit scale and a 6-bit minimum for each of its 8 groups. Those of
// the last four are split between a nibble and the top of an earlier byte.
int six_bits(const uint8_t* fields, int group, int which) {
  const uint8_t own = fields[4 * which + group % 4];
  return group < 4 ? own & 63
                   : (fields[4 + group] >> (4 * which) & 15) | own >> 6 << 4;
}

std::pair<double, double> scale_and_offset(DType dtype, const Packing& packing,
                                           const uint8_t* block, int group) {
  if (dtype == DType::kGgmlQ4K)
    return {scale_in(packing, block, 0) * six_bits(block + 4, group, 0),
            -scale_in(packing, block, 1) * six_bits(block + 4, group, 1)};
  if (dtype == DType::kGgmlQ6K)
    return {
        scale_in(packing, block, 0) * static_cast<int8_t>(block[192 + group]),
        0};
  return {scale_in(packing, block, group), 0};
}

}  // namespace

void unpack_codes(DType dtype, const std::byte* blocks, int64_t count,
                  double* codes) {
  const Packing& packing = info(dtype).packing;
  const CodeTable& table = nibble_codes(dtype);
  const auto* block = reinterpret_cast<const uint8_t*>(blocks);
  if (packing.scale_count == 0 && is_integral(packing.code))
    return unpack_integer_pairs(!is_unsigned(packing.code), block, count,
                                codes);
  if (packing.scale_count == 0) {
    for (int64_t i = 0; i < 2 * count; ++i)
      codes[i] = table[block[i / 2] >> i % 2 * 4 & 15];
    return;
  }
  const bool has_nibbles = info(packing.code).bits == 4;
  const int run = dtype == DType::kGgmlQ4K ? 64 : packing.group;
  for (const int64_t size = size_of(dtype); count > 0;
       --count, block += size, codes += packing.values) {
    const uint8_t* bytes = block + packing.codes_at;
    if (dtype == DType::kGgmlQ6K) {
      unpack_q6_k(block, codes);
    } else if (has_nibbles) {
      unpack_nibbles(table, bytes, packing.values, run, codes);
    } else {
      convert(packing.code, bytes, 1, DType::kF64, codes, 1, packing.values);
    }
  }
}

void apply_block_scales(DType dtype, const std::byte* blocks, int64_t count,
                        double* numbers) {
  const Packing packing = info(dtype).packing;
  if (packing.scale_count == 0) return;
  const auto* block = reinterpret_cast<const uint8_t*>(blocks);
  const int groups = packing.values / packing.group;
  for (const int64_t size = size_of(dtype); count > 0; --count, block += size) {
    for (int group = 0; group < groups; ++group, numbers += packing.group) {
      const auto [scale, offset] =
          scale_and_offset(dtype, packing, block, group);
      for (int i = 0; i < packing.group; ++i)
        numbers[i] = numbers[i] * scale + offset;
    }
  }
}

void pack_code(DType dtype, std::byte* block, int index, double code) {
  const Packing& packing = info(dtype).packing;
  auto* bytes = reinterpret_cast<uint8_t*>(block) + packing.codes_at;
  uint8_t bits = 0;
  convert(DType::kF64, &code, 1, packing.code, &bits, 1, 1);
  if (info(packing.code).bits == 8) {
    bytes[index] = bits;
    return;
  }
  const int half = packing.group / 2;
  const int shift = index % packing.group / half * 4;
  uint8_t& byte = bytes[index / packing.group * half + index % half];
  byte = (byte & ~(15U << shift)) | (bits ^ flipped_bits(dtype)) << shift;
}

Tensor unpacked(const Tensor& blocks) {
  Shape shape = blocks.rank() == 0 ? Shape{1} : blocks.shape();
  shape.back() *= info(blocks.dtype()).packing.values;
  const Tensor dense = blocks.contiguous();
  Tensor values = Tensor::empty(DType::kF64, shape);
  unpack_codes(dense.dtype(), dense.data(), dense.numel(),
               values.data<double>());
  apply_block_scales(dense.dtype(), dense.data(), dense.numel(),
                     values.data<double>());
  return values;
}

Tensor scale_fields(const Tensor& blocks) {
  const DTypeInfo& type = info(blocks.dtype());
  const Packing& packing = type.packing;
  return Tensor::borrow(packing.scale, {blocks.numel(), packing.scale_count},
                        {type.size / size_of(packing.scale), 1},
                        blocks.data() + packing.scales_at);
}

Tensor as_format(const Tensor& stored, DType format) {
  if (stored.dtype() == format) return stored;
  Shape shape = stored.shape();
  const int64_t bytes = stored.dim(-1) * size_of(stored.dtype());
  if (bytes % size_of(format) != 0)
    throw InvalidCall("rows of {} bytes are not whole {} blocks of {} bytes",
                      bytes, name_of(format), size_of(format));
  if (bytes != size_of(format) && shape.empty()) shape = {1};
  if (!shape.empty()) shape.back() = bytes / size_of(format);
  return stored.reinterpret(format, shape);
}

DType plain_type(DType dtype) {
  if (dtype <= DType::kOpaque) return dtype;
  if (dtype == DType::kQI32) return DType::kI32;
  return dtype == DType::kQI8 ? DType::kI8 : DType::kU8;
}

Tensor as_plain(const Tensor& tensor) {
  return as_format(tensor, plain_type(tensor.dtype()));
}

}  // namespace optape
