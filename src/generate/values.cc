#include "generate/values.h"

#include <array>
#include <cmath>
#include <numbers>
#include <span>
#include <unordered_map>

#include "core/convert.h"
#include "core/error.h"
#include "core/packed.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

// Elements come in pairs, as the Box-Muller transform makes normal numbers.
std::array<double, 2> pair_at(const Distribution& distribution, uint64_t seed,
                              int64_t pair) {
  Generator random = Generator{Generator{seed}.next()}.after(2 * pair);
  const auto [kind, low, high] = distribution;
  if (kind == Distribution::Kind::kNormal) {
    const double radius = std::sqrt(-2 * std::log(random.uniform()));
    const double angle = 2 * std::numbers::pi * random.uniform();
    return {radius * std::cos(angle), radius * std::sin(angle)};
  }
  std::array<double, 2> numbers{};
  for (double& number : numbers) {
    const double fraction = 1 - random.uniform();
    number = low + (kind == Distribution::Kind::kUniform
                        ? (high - low) * fraction
                        : static_cast<double>(static_cast<int64_t>(
                              (high - low + 1) * fraction)));
  }
  return numbers;
}

}  // namespace

Distribution Distribution::usual_for(DType dtype) {
  if (!is_integral(dtype)) return normal();
  if (dtype == DType::kBool) return whole_numbers(0, 1);
  return is_unsigned(dtype) ? whole_numbers(0, 255) : whole_numbers(-128, 127);
}

double Distribution::element(uint64_t seed, int64_t index) const {
  return pair_at(*this, seed, index / 2).at(index % 2);
}

Tensor random_tensor(DType dtype, const Shape& shape,
                     const Distribution& distribution, uint64_t seed) {
  if (is_packed(dtype)) return random_blocks(dtype, shape, seed);
  constexpr int64_t kBlock = 512;
  Tensor tensor = Tensor::empty(dtype, shape);
  const Tensor reals = tensor.as_real();
  parallel_for(reals.numel(), 256 * kBlock, [&](int64_t begin, int64_t end) {
    std::array<double, kBlock> block{};
    for (; begin < end; begin += kBlock) {
      const int64_t count = std::min(kBlock, end - begin);
      for (int64_t i = 0; i < count; i += 2)
        std::ranges::copy(pair_at(distribution, seed, (begin + i) / 2),
                          &block[i]);
      convert(DType::kF64, block.data(), 1, reals.dtype(),
              reals.data() + begin * size_of(reals.dtype()), 1, count);
    }
  });
  return tensor;
}

Tensor random_blocks(DType dtype, const Shape& shape, uint64_t seed) {
  const Tensor bytes =
      random_tensor(DType::kU8, {element_count(shape) * size_of(dtype)},
                    Distribution::usual_for(DType::kU8), seed);
  const Packing& packing = info(dtype).packing;
  for (uint8_t& byte : std::span(bytes.data<uint8_t>(), bytes.numel())) {
    if (packing.code == DType::kF8E4M3FN && (byte & 0x7F) == 0x7F)
      --byte;  // It would be NaN.
  }
  Tensor blocks = bytes.reinterpret(dtype, shape);
  if (packing.scale_count == 0) return blocks;
  const Tensor scales = scale_fields(blocks);
  scales.copy_from(random_tensor(DType::kF64, scales.shape(),
                                 Distribution::uniform(0x1p-6, 0x1p-3), ~seed));
  return blocks;
}

Shape random_indices(Generator& random, int64_t count, int64_t end) {
  if (end <= 0 && count > 0)
    throw InvalidCall("there is nothing for an index to point at");
  // A shuffle that stores only the places that it has moved.
  std::unordered_map<int64_t, int64_t> moved;
  const auto at = [&](int64_t place) {
    return moved.contains(place) ? moved[place] : place;
  };
  Shape numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i % end;
    if (first == 0) moved.clear();
    const int64_t other = first + random.below(end - first);
    numbers[i] = at(other);
    moved[other] = at(first);
  }
  return numbers;
}

}  // namespace optape
