// out[..., M, N] = a[..., M, K] @ b[..., K, N], summed in f32.

#include <algorithm>
#include <array>
#include <vector>

#include "elements.h"

namespace kernels {
namespace {

// A tile of sums that fits in vector registers.
constexpr int64_t kRows = 4;
constexpr int64_t kColumns = 16;
using TileRow = float __attribute__((vector_size(kColumns * sizeof(float))));

template <typename T>
void multiply(const T* a, const T* b, T* out, int64_t m, int64_t k, int64_t n) {
  // Both operands are padded with zeros, so only the store has edges.
  std::vector<float> rows((m + kRows) * k);
  std::transform(a, a + m * k, rows.begin(),
                 [](T x) { return static_cast<float>(x); });
  std::vector<TileRow> panel(k);
  for (int64_t column = 0; column < n; column += kColumns) {
    const int64_t width = std::min(kColumns, n - column);
    for (int64_t p = 0; p < k; ++p) {
      panel[p] = TileRow{};
      for (int64_t j = 0; j < width; ++j)
        panel[p][j] = static_cast<float>(b[p * n + column + j]);
    }
    for (int64_t row = 0; row < m; row += kRows) {
      std::array<TileRow, kRows> sums{};
      for (int64_t p = 0; p < k; ++p) {
        for (int64_t i = 0; i < kRows; ++i)
          sums[i] += rows[(row + i) * k + p] * panel[p];
      }
      for (int64_t i = 0; i < std::min(kRows, m - row); ++i) {
        for (int64_t j = 0; j < width; ++j)
          out[(row + i) * n + column + j] = T(sums[i][j]);
      }
    }
  }
}

void matmul(TensorView a, TensorView b, TensorView out) {
  const int rank = out.ndim();
  require(rank >= 2 && a.ndim() == rank && b.ndim() == rank,
          "a, b and out must have one rank, of at least 2");
  const int64_t m = a.size(rank - 2);
  const int64_t k = a.size(rank - 1);
  const int64_t n = b.size(rank - 1);
  require(b.size(rank - 2) == k && out.size(rank - 2) == m &&
              out.size(rank - 1) == n,
          "the shapes must be [M, K], [K, N] and [M, N]");
  int64_t batch = 1;
  for (int axis = 0; axis < rank - 2; ++axis) {
    require(a.size(axis) == out.size(axis) && b.size(axis) == out.size(axis),
            "the batch shapes must be equal");
    batch *= out.size(axis);
  }
  dispatch({a, b, out}, [&]<typename T>(T /*zero*/) {
    for (int64_t i = 0; i < batch; ++i) {
      multiply(elements<T>(a) + i * m * k, elements<T>(b) + i * k * n,
               elements<T>(out) + i * m * n, m, k, n);
    }
  });
}

}  // namespace
}  // namespace kernels

// NOLINTNEXTLINE(misc-unused-parameters): in the macro
TVM_FFI_DLL_EXPORT_TYPED_FUNC(matmul, kernels::matmul)
