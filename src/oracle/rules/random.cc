#include <array>

#include "kernels/parallel.h"
#include "oracle/rules.h"

// Inductor's kernels draw each random number from a seed and the element's
// position. The seeds are on the tape, so the numbers can be drawn again.

namespace optape {
namespace {

// Philox4x32-10, of Salmon and others, "Parallel random numbers" (2011).
std::array<uint32_t, 4> philox(uint64_t seed, uint32_t counter) {
  std::array<uint32_t, 4> x = {counter, 0, 0, 0};
  auto low_key = static_cast<uint32_t>(seed);
  auto high_key = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * x[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * x[2];
    x = {static_cast<uint32_t>(second >> 32) ^ x[1] ^ low_key,
         static_cast<uint32_t>(second),
         static_cast<uint32_t>(first >> 32) ^ x[3] ^ high_key,
         static_cast<uint32_t>(first)};
    low_key += 0x9E3779B9;
    high_key += 0xBB67AE85;
  }
  return x;
}

Reals uniform_numbers(const NodeCall& call) {
  const bool is_on_cpu = call.conditions().is_on_cpu();
  const int64_t lanes = call.conditions().random_lanes;
  auto seed = static_cast<uint64_t>(call.integer("seed"));
  if (is_on_cpu) seed = static_cast<uint32_t>(seed);
  const Tensor result = Tensor::empty(DType::kF32, call.integers("size"));
  parallel_for(result.numel(), grain_for(8), [&](int64_t i, int64_t end) {
    for (; i < end; ++i) {
      uint32_t bits = philox(seed, static_cast<uint32_t>(i / lanes))[i % lanes];
      // C++ kernels drop the top bit, and Triton's fold the upper half down.
      if (!is_on_cpu && bits >> 31 != 0) bits = ~bits;
      result.data<float>()[i] =
          static_cast<float>(bits & 0x7FFFFFFF) * 4.6566127342e-10F;
    }
  });
  return {result};
}

}  // namespace

void add_random_rules(RuleTable& table) {
  table["optape.rand"] = {uniform_numbers};
}

}  // namespace optape
