#pragma once

#include <span>

#include "core/tensor.h"

namespace optape {

// A rotary embedding that an attention kernel applies to its queries and keys.
// Pair p of a row at position n turns by n / scale * theta^(-p / pairs).
struct Rotation {
  double theta = 1e4;
  double scale = 1;
  int64_t start = 0;  // The elements before this one stay as they are.
  // A pair is two neighbours, and not one element from each half.
  bool is_interleaved = false;

  // [..., length, width] in f64, with its first row at this position.
  Tensor apply(const Tensor& rows, int64_t first_position) const;

  // How far the errors of a kernel's angles may move the product of two rotated
  // rows. GPUs use fast, coarse instructions for the power and the sine.
  double product_error(std::span<const double> query, int64_t query_position,
                       std::span<const double> key, int64_t key_position) const;
};

}  // namespace optape
