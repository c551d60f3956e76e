#include "kernels/gemm_tile.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

#include "core/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_tile.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Six rows of two vectors keep 12 accumulators in AVX2's 16 registers.
constexpr int64_t kPanelRows = 6;
// A panel of `b` this deep stays in L1, and a block of `a` in L2.
constexpr int64_t kDepth = 256;
constexpr int64_t kBlockRows = 16 * kPanelRows;

template <typename T>
constexpr DType kDTypeOf =
    std::is_same_v<T, double> ? DType::kF64 : DType::kF32;

template <typename T>
int64_t lane_count() {
  return static_cast<int64_t>(hn::Lanes(hn::ScalableTag<T>()));
}

// Room for `count` elements, aligned and reused by the calling thread.
template <typename T>
T* scratch(int64_t count) {
  thread_local std::vector<T> buffer;
  constexpr size_t kAlignment = 64;
  const size_t needed = count + kAlignment;
  if (buffer.size() < needed) buffer.resize(needed);
  const auto address = reinterpret_cast<uintptr_t>(buffer.data());
  return buffer.data() + (kAlignment - address % kAlignment) / sizeof(T);
}

template <typename T>
HWY_INLINE auto load_f32(const float* source) {
  const hn::ScalableTag<T> d;
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(d, source);
  } else {
    return hn::PromoteTo(d,
                         hn::LoadU(hn::Rebind<float, decltype(d)>(), source));
  }
}

// Converts the start of a row of `matrix`.
template <typename T>
void load_row(const Matrix& matrix, int64_t count, T* HWY_RESTRICT target) {
  if (matrix.column_stride == 1 && matrix.dtype == DType::kF32) {
    const auto* source = reinterpret_cast<const float*>(matrix.data);
    for (int64_t i = 0; i < count; ++i) target[i] = source[i];
  } else if (matrix.column_stride == 1 && matrix.dtype == DType::kBF16) {
    const auto* source = reinterpret_cast<const uint16_t*>(matrix.data);
    for (int64_t i = 0; i < count; ++i) {
      target[i] = __builtin_bit_cast(float, uint32_t{source[i]} << 16);
    }
  } else {
    convert(matrix.dtype, matrix.data, matrix.column_stride, kDTypeOf<T>,
            target, 1, count);
  }
}

// Lays `rows` x `depth` out as panels of `width` rows, each stored column by
// column and padded with zeros. `line` has room for width * kDepth elements,
// and for `rows`.
template <typename T>
void pack(const Matrix& matrix, int64_t rows, int64_t depth, int64_t width,
          T* HWY_RESTRICT packed, T* HWY_RESTRICT line) {
  const int64_t padded = (rows + width - 1) / width * width;
  if (matrix.row_stride == 1 && matrix.column_stride != 1) {
    std::fill(line + rows, line + padded, T{0});
    for (int64_t p = 0; p < depth; ++p) {
      load_row(matrix.from(0, p).transposed(), rows, line);
      for (int64_t row = 0; row < rows; row += width) {
        T* target = packed + row * depth + p * width;
        for (int64_t i = 0; i < width; ++i) target[i] = line[row + i];
      }
    }
    return;
  }
  for (int64_t row = 0; row < padded; row += 2) {
    for (int64_t i = 0; i < 2; ++i) {
      if (row + i < rows) {
        load_row(matrix.from(row + i, 0), depth, line + i * kDepth);
      } else {
        std::fill_n(line + i * kDepth, depth, T{0});
      }
    }
    T* target = packed + row / width * width * depth + row % width;
    for (int64_t p = 0; p < depth; ++p) {
      target[p * width] = line[p];
      target[p * width + 1] = line[kDepth + p];
    }
  }
}

// Adds the product of two packed panels to kPanelRows rows of `c`.
template <typename T>
HWY_NOINLINE void multiply_panels(const T* HWY_RESTRICT a,
                                  const T* HWY_RESTRICT b, int64_t depth,
                                  T* HWY_RESTRICT c, int64_t c_stride) {
  const hn::ScalableTag<T> d;
  const int64_t lanes = lane_count<T>();
  using V = decltype(hn::Zero(d));
  // Named one by one: scalable vectors cannot live in arrays.
  V l0 = hn::Zero(d), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0;
  V r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0;
#pragma GCC unroll 4
  for (int64_t p = 0; p < depth; ++p, a += kPanelRows, b += 2 * lanes) {
    const V b_left = hn::LoadU(d, b);
    const V b_right = hn::LoadU(d, b + lanes);
    const auto add = [&](int row, V& left, V& right) HWY_ATTR {
      const V factor = hn::Set(d, a[row]);
      left = hn::MulAdd(factor, b_left, left);
      right = hn::MulAdd(factor, b_right, right);
    };
    add(0, l0, r0), add(1, l1, r1), add(2, l2, r2);
    add(3, l3, r3), add(4, l4, r4), add(5, l5, r5);
  }
  const auto store = [&](int row, V left, V right) HWY_ATTR {
    T* target = c + row * c_stride;
    hn::StoreU(hn::Add(left, hn::LoadU(d, target)), d, target);
    hn::StoreU(hn::Add(right, hn::LoadU(d, target + lanes)), d, target + lanes);
  };
  store(0, l0, r0), store(1, l1, r1), store(2, l2, r2);
  store(3, l3, r3), store(4, l4, r4), store(5, l5, r5);
}

template <typename T>
void multiply_packed(const GemmTile& tile) {
  const int64_t width = 2 * lane_count<T>();
  const int64_t padded_n = (tile.n + width - 1) / width * width;
  const int64_t line_size = 2 * kDepth + padded_n + kBlockRows;
  T* const packed_b = scratch<T>((padded_n + kBlockRows) * kDepth + line_size +
                                 kPanelRows * width);
  T* const packed_a = packed_b + padded_n * kDepth;
  T* const line = packed_a + kBlockRows * kDepth;
  T* const edge = line + line_size;
  const int64_t c_stride = tile.c.row_stride;

  for (int64_t p = 0; p < tile.k; p += kDepth) {
    const int64_t depth = std::min(kDepth, tile.k - p);
    pack(tile.b.from(p, 0).transposed(), tile.n, depth, width, packed_b, line);
    for (int64_t top = 0; top < tile.m; top += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, tile.m - top);
      pack(tile.a.from(top, p), rows, depth, kPanelRows, packed_a, line);
      T* const block = reinterpret_cast<T*>(tile.c.data) + top * c_stride;
      for (int64_t j = 0; j < tile.n; j += width) {
        for (int64_t i = 0; i < rows; i += kPanelRows) {
          const T* a = packed_a + i * depth;
          const T* b = packed_b + j * depth;
          T* c = block + i * c_stride + j;
          if (i + kPanelRows <= rows && j + width <= tile.n) {
            multiply_panels(a, b, depth, c, c_stride);
            continue;
          }
          std::fill_n(edge, kPanelRows * width, T{0});
          multiply_panels(a, b, depth, edge, width);
          for (int64_t y = 0; y < std::min(kPanelRows, rows - i); ++y) {
            for (int64_t x = 0; x < std::min(width, tile.n - j); ++x) {
              c[y * c_stride + x] += edge[y * width + x];
            }
          }
        }
      }
    }
  }
}

template <typename T, typename Stored>
T dot(const T* HWY_RESTRICT a, const Stored* HWY_RESTRICT b, int64_t count) {
  const hn::ScalableTag<T> d;
  const int64_t lanes = lane_count<T>();
  using V = decltype(hn::Zero(d));
  const auto add = [&](int64_t i, V sum) HWY_ATTR {
    if constexpr (std::is_same_v<Stored, T>) {
      return hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sum);
    } else {
      return hn::MulAdd(hn::LoadU(d, a + i), load_f32<T>(b + i), sum);
    }
  };
  V s0 = hn::Zero(d), s1 = s0, s2 = s0, s3 = s0;
  int64_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    // Weights stream from memory, and the hardware stops at each page's end.
    __builtin_prefetch(b + i + 512);
    s0 = add(i, s0);
    s1 = add(i + lanes, s1);
    s2 = add(i + 2 * lanes, s2);
    s3 = add(i + 3 * lanes, s3);
  }
  T sum =
      hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(s0, s1), hn::Add(s2, s3))));
  for (; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Streams `b` once, along whichever axis is contiguous.
template <typename T>
void multiply_few_rows(const GemmTile& tile) {
  T* const a = scratch<T>(tile.m * tile.k + std::max(tile.k, tile.n));
  T* const line = a + tile.m * tile.k;
  T* const c = reinterpret_cast<T*>(tile.c.data);
  for (int64_t i = 0; i < tile.m; ++i) {
    load_row(tile.a.from(i, 0), tile.k, a + i * tile.k);
  }
  if (tile.b.column_stride == 1 && tile.n > 1) {
    for (int64_t p = 0; p < tile.k; ++p) {
      load_row(tile.b.from(p, 0), tile.n, line);
      for (int64_t i = 0; i < tile.m; ++i) {
        const T factor = a[i * tile.k + p];
        T* HWY_RESTRICT row = c + i * tile.c.row_stride;
        for (int64_t j = 0; j < tile.n; ++j) row[j] += factor * line[j];
      }
    }
    return;
  }
  const bool in_place = tile.b.dtype == DType::kF32 && tile.b.row_stride == 1;
  for (int64_t j = 0; j < tile.n; ++j) {
    const Matrix column = tile.b.from(0, j).transposed();
    if (!in_place) load_row(column, tile.k, line);
    for (int64_t i = 0; i < tile.m; ++i) {
      const T* row = a + i * tile.k;
      c[i * tile.c.row_stride + j] =
          in_place
              ? dot(row, reinterpret_cast<const float*>(column.data), tile.k)
              : dot(row, line, tile.k);
    }
  }
}

template <typename T>
void multiply(const GemmTile& tile) {
  for (int64_t i = 0; i < tile.m; ++i) {
    std::memset(tile.c.from(i, 0).data, 0, tile.n * sizeof(T));
  }
  tile.m <= kFewRows ? multiply_few_rows<T>(tile) : multiply_packed<T>(tile);
}

}  // namespace

void multiply_on_target(const GemmTile& tile) {
  tile.c.dtype == DType::kF64 ? multiply<double>(tile) : multiply<float>(tile);
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(multiply_on_target);

void multiply_tile(const GemmTile& tile) {
  HWY_DYNAMIC_DISPATCH(multiply_on_target)(tile);
}

}  // namespace optape
#endif
