#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor.h"

namespace optape {

// A view without a shape or an owner, cheap enough for inner loops.
struct Matrix {
  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int64_t element_size = 4;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  // Of the last two axes.
  static Matrix of(const Tensor& tensor) {
    const int64_t* strides = &tensor.strides().back() - 1;
    // An axis of one element is contiguous whatever its stride.
    return {tensor.data(), tensor.dtype(), size_of(tensor.dtype()),
            tensor.dim(-2) == 1 ? 1 : strides[0],
            tensor.dim(-1) == 1 ? 1 : strides[1]};
  }
  std::byte* at(int64_t row, int64_t column) const {
    return data + (row * row_stride + column * column_stride) * element_size;
  }
  Matrix from(int64_t row, int64_t column) const {
    return {at(row, column), dtype, element_size, row_stride, column_stride};
  }
  Matrix transposed() const {
    return {data, dtype, element_size, column_stride, row_stride};
  }
  // Whether it is better read down its columns.
  bool is_column_major() const { return row_stride == 1 && column_stride != 1; }
};

}  // namespace optape
