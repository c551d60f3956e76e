#pragma once

#include "core/random.h"
#include "core/tensor.h"

// The one source of made-up inputs. An element depends on the seed and on its
// index alone, so it is the same on every machine and with any thread count.

namespace optape {

struct Distribution {
  enum class Kind : uint8_t { kNormal, kUniform, kWholeNumbers };

  static Distribution normal() { return {Kind::kNormal, 0, 0}; }
  static Distribution uniform(double low, double high) {
    return {Kind::kUniform, low, high};
  }
  // Both ends are included.
  static Distribution whole_numbers(double low, double high) {
    return {Kind::kWholeNumbers, low, high};
  }
  // Standard normal for floats, and the range of 8 bits for integers.
  static Distribution usual_for(DType dtype);

  double element(uint64_t seed, int64_t index) const;

  Kind kind;
  double low;
  double high;
};

Tensor random_tensor(DType dtype, const Shape& shape,
                     const Distribution& distribution, uint64_t seed);

// Any codes, with scales of a usual size.
Tensor random_blocks(DType dtype, const Shape& shape, uint64_t seed);

// `count` numbers below `end`, in random order. None is repeated until all
// have appeared.
Shape random_indices(Generator& random, int64_t count, int64_t end);

}  // namespace optape
