#pragma once

#include "kernels/matrix.h"
#include "kernels/schedule.h"

// One thread's share of a product, on the best instruction set of the host.

namespace optape {

struct GemmTile {
  Matrix a;
  Matrix b;
  Matrix
      c;  // f64, f32, or i32 for operands of one byte. Its rows are contiguous.
  int64_t m;
  int64_t n;
  int64_t k;
  bool accumulates;
  Schedule schedule;  // Without defaults.
  bool streams_b;     // It is too large for L2, and is fetched ahead.
};

// Up to this many rows, packing `b` costs more than it saves.
inline constexpr int64_t kFewRows = 8;

void multiply_blocked(const GemmTile& tile);

// Streams `b` once. Returns false, having done nothing, unless one of its axes
// is contiguous and its type is a common one.
bool multiply_few_rows(const GemmTile& tile);

}  // namespace optape
