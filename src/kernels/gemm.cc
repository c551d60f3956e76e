#include "kernels/gemm.h"

#include <algorithm>
#include <stdexcept>

#include "kernels/gemm_tile.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

Matrix matrix_of(const Tensor& tensor) {
  return {tensor.data(), tensor.dtype(), tensor.strides()[0],
          tensor.strides()[1]};
}

}  // namespace

void gemm(const Tensor& a, const Tensor& b, const Tensor& c) {
  const int64_t m = a.dim(0);
  const int64_t k = a.dim(1);
  const int64_t n = b.dim(1);
  if (b.dim(0) != k || c.shape() != Shape{m, n} ||
      (n > 1 && c.strides()[1] != 1) || c.dtype() > DType::kF32) {
    throw std::logic_error("gemm: the operands do not fit together");
  }
  if (k == 0) return c.copy_from(Tensor::scalar(0));
  // Each tile packs its own operands, so tiles are as large as still leaves
  // work for several threads.
  constexpr int64_t kTileRows = 576;
  const int64_t tile_columns = m <= kFewRows ? 2048 : 384;
  const int64_t across = (n + tile_columns - 1) / tile_columns;
  const int64_t down = (m + kTileRows - 1) / kTileRows;
  parallel_for(across * down, 1, [&](int64_t tile, int64_t /*end*/) {
    const int64_t row = tile / across * kTileRows;
    const int64_t column = tile % across * tile_columns;
    multiply_tile({matrix_of(a).from(row, 0), matrix_of(b).from(0, column),
                   matrix_of(c).from(row, column), std::min(kTileRows, m - row),
                   std::min(tile_columns, n - column), k});
  });
}

}  // namespace optape
