#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"

namespace optape {

struct Matrix {
  std::byte* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;

  Matrix from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * size_of(dtype),
            dtype, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, dtype, column_stride, row_stride}; }
};

struct GemmTile {
  Matrix a;
  Matrix b;
  Matrix c;
  int64_t m;
  int64_t n;
  int64_t k;
};

// Up to this many rows, packing `b` costs more than it saves.
inline constexpr int64_t kFewRows = 4;

// One thread's share of a product, on the best instruction set of the host.
void multiply_tile(const GemmTile& tile);

}  // namespace optape
