// PyTorch's products with 4-bit weights. Each device has a layout of its own,
// which is first rearranged into rows of pairs.

#include "bindings/aten/aten.h"
#include "bindings/aten/quantised.h"
#include "core/error.h"
#include "core/packed.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

// Places are counted in nibbles, the low one of a byte first.
int nibble_at(const uint8_t* bytes, int64_t place) {
  return bytes[place >> 1] >> (place & 1) * 4 & 15;
}

// On the CPU, a block of rows is stored column by column. A full block that a
// vector unit reads has its first half in the low nibbles, and any other block
// has neighbouring rows in one byte.
class CpuLayout {
 public:
  CpuLayout(const Lowering& call, int64_t rows, int64_t depth)
      : rows_(rows), depth_(depth) {
    const std::string unit = call.text("cpu.capability", "");
    if (unit.empty())
      throw Unsupported("packed weights of an unknown processor");
    if (rows % 2 != 0 || depth % 2 != 0)
      throw InvalidCall("4-bit weights have an odd size");
    block_ = unit == "AVX512" ? 64 : 32;
    is_vectorised_ = unit == "AVX512" || unit == "AVX2";
  }

  auto places_of(int64_t row) const {
    const auto [first, step] = start_and_step(row);
    return [first = first, step = step](int64_t column) {
      return first + column * step;
    };
  }

  // Writes `count` pairs of a row, from a column on.
  void read_pairs(const uint8_t* __restrict bytes, int64_t row, int64_t column,
                  int64_t count, uint8_t* __restrict pairs) const {
    const auto [first, step] = start_and_step(row);
    const uint8_t* even = bytes + (first + column * step) / 2;
    const uint8_t* odd = even + step / 2;
    for (int64_t i = 0; i < count && first % 2 == 0; ++i)
      pairs[i] = (even[i * step] & 15) | odd[i * step] << 4;
    for (int64_t i = 0; i < count && first % 2 == 1; ++i)
      pairs[i] = even[i * step] >> 4 | (odd[i * step] & 0xF0);
  }

 private:
  std::pair<int64_t, int64_t> start_and_step(int64_t row) const {
    const int64_t start = row / block_ * block_;
    const int64_t size = std::min(block_, rows_ - start);
    const int64_t own = row - start;
    const bool has_halves = is_vectorised_ && size == block_;
    return {start * depth_ +
                (has_halves ? own % (size / 2) * 2 + own / (size / 2) : own),
            size};
  }

  int64_t rows_;
  int64_t depth_;
  int64_t block_;
  bool is_vectorised_;
};

// CUDA's is [N / 8, K / (16 * tiles), 32 lanes, tiles / 2] words. Four lanes
// share a row, and a word holds a lane's eight codes of 32 columns, with those
// of even columns in its low half.
class CudaLayout {
 public:
  CudaLayout(int64_t depth, int64_t words)
      : words_(words), steps_(depth / (32 * words)) {}

  auto places_of(int64_t row) const {
    return [*this, row](int64_t column) {
      const int64_t lane = row % 8 * 4 + column % 8 / 2;
      const int64_t word =
          ((row / 8 * steps_ + column / (32 * words_)) * 32 + lane) * words_ +
          column / 32 % words_;
      return 8 * word + column % 2 * 4 + column % 32 / 8;
    };
  }

  // The same as the CPU's, for whole runs of 32 columns.
  void read_pairs(const uint8_t* __restrict bytes, int64_t row, int64_t column,
                  int64_t count, uint8_t* __restrict pairs) const {
    for (int64_t i = 0; i < count; i += 16) {
      const uint8_t* word = bytes + places_of(row)(column + 2 * i) / 2;
      for (int lane = 0; lane < 4; ++lane, word += 4 * words_) {
        for (int part = 0; part < 4; ++part)
          pairs[i + 4 * part + lane] =
              nibble_at(word, part) | nibble_at(word, part + 4) << 4;
      }
    }
  }

 private:
  int64_t words_;
  int64_t steps_;
};

// The codes less 8, as signed pairs [N, K / 2].
template <typename Layout>
Tensor as_pairs(const Tensor& packed, const Layout& layout, int64_t rows,
                int64_t depth) {
  const Tensor source = packed.as_bytes();
  if (2 * source.numel() != rows * depth)
    throw InvalidCall("{} bytes are not {} rows of {} 4-bit weights",
                      source.numel(), rows, depth);
  Tensor pairs = Tensor::empty(DType::kI4x2, {rows, depth / 2});
  // So many columns of a block of rows stay in the first cache.
  constexpr int64_t kColumns = 512;
  parallel_for(rows, 64, [&](int64_t begin, int64_t end) {
    uint8_t* const first = pairs.data<uint8_t>() + begin * depth / 2;
    for (int64_t column = 0; column < depth; column += kColumns) {
      for (int64_t row = begin; row < end; ++row)
        layout.read_pairs(source.data<uint8_t>(), row, column,
                          std::min(kColumns, depth - column) / 2,
                          first + ((row - begin) * depth + column) / 2);
    }
    for (uint8_t& pair : std::span(first, (end - begin) * depth / 2))
      pair ^= 0x88;
  });
  return pairs;
}

// `code_at(row, column)` goes to its place in a tensor of this type and shape.
template <typename Layout, typename CodeAt>
Estimates packed_as(DType dtype, const Shape& shape, const Layout& layout,
                    int64_t rows, int64_t depth, const CodeAt& code_at) {
  const Tensor packed = Tensor::full(dtype, shape, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const auto place_of = layout.places_of(row);
    for (int64_t column = 0; column < depth; ++column) {
      const int64_t place = place_of(column);
      packed.data<uint8_t>()[place / 2] |= (code_at(row, column) & 15)
                                           << place % 2 * 4;
    }
  }
  return {Estimate::exact(packed)};
}

void require_nvidia(const Lowering& call) {
  if (call.has("cuda.hip")) throw Unsupported("ROCm's layout of 4-bit weights");
  if (!call.layout("self").device.starts_with("cuda"))
    throw Unsupported("the layout of 4-bit weights on {}",
                      call.layout("self").device);
}

Estimates lower_pack_for_cpu(const Lowering& call) {
  call.ignore({"innerKTiles"});
  const Tensor codes = call.tensor("self").to(DType::kI32);
  if (codes.rank() != 2) throw InvalidCall("the codes to pack are no matrix");
  const int64_t rows = codes.dim(0);
  const int64_t depth = codes.dim(1);
  return packed_as(DType::kU8, {rows, depth / 2}, CpuLayout(call, rows, depth),
                   rows, depth, [&](int64_t row, int64_t column) {
                     return codes.data<int32_t>()[row * depth + column];
                   });
}

// Its input has the code of an even column in the high nibble.
Estimates lower_pack_for_cuda(const Lowering& call) {
  require_nvidia(call);
  const Tensor bytes = call.tensor("self").to(DType::kU8);
  const int64_t words = call.integer("innerKTiles") / 2;
  const int64_t rows = bytes.dim(0);
  const int64_t depth = 2 * bytes.dim(-1);
  if (bytes.rank() != 2 || words < 1 || rows % 8 != 0 ||
      depth % (32 * words) != 0)
    throw Unsupported("4-bit weights that do not fill their tiles");
  return packed_as(
      DType::kI32, {rows / 8, depth / (32 * words), 32, words},
      CudaLayout(depth, words), rows, depth, [&](int64_t row, int64_t column) {
        return nibble_at(bytes.data<uint8_t>(), (row * depth + column) ^ 1);
      });
}

Estimates lower_int4_product(const Lowering& call) {
  return {read_int4_product(call).evaluate(call)};
}

}  // namespace

// A weight is (code - 8) * scale + offset, and those are [groups, N, 2].
QuantisedCall read_int4_product(const Lowering& call) {
  const Tensor self = call.tensor("self");
  const Tensor packed = call.tensor("mat2");
  const Tensor numbers = call.tensor("qScaleAndZeros");
  if (self.rank() != 2 || numbers.rank() != 3 || numbers.dim(2) != 2)
    throw InvalidCall(
        "4-bit product: x {} and scales {} do not fit [M, K] and [groups, N, "
        "2]",
        to_string(self.shape()), to_string(numbers.shape()));
  const int64_t rows = numbers.dim(1);
  const int64_t depth = self.dim(1);
  const int64_t group = call.integer("qGroupSize");
  if (group < 1 || numbers.dim(0) != blocks_in(depth, group))
    throw InvalidCall("4-bit product: {} groups of {} do not make {}",
                      numbers.dim(0), group, depth);
  const bool is_for_cpu = aten_base_name(call.call().op).ends_with("_cpu");
  if (!is_for_cpu) require_nvidia(call);
  if (!is_for_cpu && (packed.rank() != 4 || packed.dim(3) < 1 ||
                      rows % 8 != 0 || depth % (32 * packed.dim(3)) != 0))
    throw Unsupported("4-bit weights of shape {}", to_string(packed.shape()));
  const Tensor pairs =
      is_for_cpu
          ? as_pairs(packed, CpuLayout(call, rows, depth), rows, depth)
          : as_pairs(packed, CudaLayout(depth, packed.dim(3)), rows, depth);
  return {self,
          pairs.move_axis(0, 1),
          call.layout("self").dtype,
          {.of_b = {.scale = numbers.select(2, 0),
                    .offset = numbers.select(2, 1),
                    .group_size = group},
           // The CPU's kernel dequantises to f32.
           .may_round_weights = !is_for_cpu}};
}

void add_inductors_int4_product(BindingTable& table) {
  table["quantized.int4mm_packed_weight_cpu"] = lower_int4_product;
}

void add_int4_products(BindingTable& table) {
  table["_weight_int4pack_mm"] = table["_weight_int4pack_mm_for_cpu"] =
      lower_int4_product;
  table["_convert_weight_to_int4pack"] = lower_pack_for_cuda;
  table["_convert_weight_to_int4pack_for_cpu"] = lower_pack_for_cpu;
}

}  // namespace optape
