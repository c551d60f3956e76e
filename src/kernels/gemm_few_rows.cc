// These products wait for memory, which one core reads fastest as several
// streams. `b` is converted in registers.

#include <algorithm>

#include "kernels/gemm_tile.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_few_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

// More rows than one go in groups of this many, filled up with zeros.
constexpr int64_t kGroup = 4;
// More would evict each other, when all are equally aligned.
constexpr int64_t kStreamsOfOneRow = 6;
constexpr int64_t kLine = 64;
constexpr int64_t kBytesAhead = 512;

// Both are converted, and padded with zeros to whole vectors and groups.
template <typename T>
struct Rows {
  T* a;
  int64_t a_stride;
  T* c;
  int64_t c_stride;
  int64_t count;
};

// Calls `step(offset, load)` for each vector of `count` elements, and
// `fetch(offset)` for each cache line. Offsets count elements.
template <typename T, typename Loader, typename Fetch, typename Step>
HWY_INLINE void sweep(const Loader& loader, int64_t count, const Fetch& fetch,
                      const Step& step) {
  constexpr int64_t kPerLine = kLine / Loader::kSize;
  int64_t i = 0;
  for (; i + kPerLine <= count; i += kPerLine) {
    fetch(i);
#pragma GCC unroll 2
    for (int64_t lane = 0; lane < kPerLine; lane += kLanes<T>)
      step(i + lane, loader);
  }
  for (; i < count; i += kLanes<T>) {
    step(i, [&](const std::byte* source) HWY_ATTR {
      return i + kLanes<T> <= count ? loader(source)
                                    : load_first<T>(loader, source, count - i);
    });
  }
}

// For a `b` whose columns are contiguous. Each stream is a range of them.
template <typename T, int64_t kRows, typename Loader>
HWY_NOINLINE HWY_FLATTEN void dot_columns(const Loader loader,
                                          const GemmTile& tile,
                                          const Rows<T> rows) {
  constexpr int64_t kStreams = kRows == 1 ? kStreamsOfOneRow : kPanelVectors;
  const int64_t per_stream = round_up(tile.n, kStreams) / kStreams;
  for (int64_t j = 0; j < per_stream; ++j) {
    const auto column_of = [&](int64_t stream) {
      return std::min(j + stream * per_stream, tile.n - 1);
    };
    const std::byte* columns[kStreams];
    for (int64_t s = 0; s < kStreams; ++s)
      columns[s] = tile.b.at(0, column_of(s));
    for (int64_t top = 0; top < rows.count; top += kRows) {
      Vec<T> sums[kRows * kStreams];
      for (Vec<T>& sum : sums) sum = hn::Zero(Tag<T>());
      const T* const a = rows.a + top * rows.a_stride;
      sweep<T>(
          loader, tile.k,
          [&](int64_t p) HWY_ATTR {
            for (const std::byte* column : columns)
              __builtin_prefetch(column + p * Loader::kSize + kBytesAhead);
          },
          [&](int64_t p, const auto& read) HWY_ATTR {
#pragma GCC unroll 8
            for (int64_t s = 0; s < kStreams; ++s) {
              const Vec<T> b = read(columns[s] + p * Loader::kSize);
#pragma GCC unroll 4
              for (int64_t r = 0; r < kRows; ++r) {
                sums[r * kStreams + s] = multiply_add<T>(
                    load(a + r * rows.a_stride + p), b, sums[r * kStreams + s]);
              }
            }
          });
#pragma GCC unroll 16
      for (int64_t i = 0; i < kRows * kStreams; ++i) {
        rows.c[(top + i / kStreams) * rows.c_stride + column_of(i % kStreams)] =
            sum_of<T>(sums[i]);
      }
    }
  }
}

// For a `b` whose rows are contiguous. Each stream is a range of them.
template <typename T, int64_t kRows, typename Loader>
HWY_NOINLINE HWY_FLATTEN void add_rows(const Loader loader,
                                       const GemmTile& tile,
                                       const Rows<T> rows) {
  constexpr int64_t kStreams = kRows == 1 ? kStreamsOfOneRow : kPanelVectors;
  const int64_t per_stream = round_up(tile.k, kStreams) / kStreams;
  const int64_t length = tile.n * Loader::kSize;
  const int64_t step = tile.b.row_stride * Loader::kSize;
  // The last streams may end early, and then read zeros.
  std::byte* const zeros = scratch<std::byte>(Scratch::kTransposing, length);
  std::fill_n(zeros, length, std::byte{0});
  std::fill_n(rows.c, rows.count * rows.c_stride, T{0});
  for (int64_t p = 0; p < per_stream; ++p) {
    for (int64_t top = 0; top < rows.count; top += kRows) {
      const std::byte* sources[kStreams];
      Vec<T> factors[kRows][kStreams];
      for (int64_t s = 0; s < kStreams; ++s) {
        const int64_t row = p + s * per_stream;
        sources[s] = row < tile.k ? tile.b.at(row, 0) : zeros;
        for (int64_t r = 0; r < kRows; ++r)
          factors[r][s] = splat(
              row < tile.k ? rows.a[(top + r) * rows.a_stride + row] : T{0});
      }
      T* const c = rows.c + top * rows.c_stride;
      sweep<T>(
          loader, tile.n,
          [&](int64_t j) HWY_ATTR {
            const int64_t ahead =
                j * Loader::kSize + std::min(kBytesAhead, length);
            const int64_t offset =
                ahead < length ? ahead : ahead - length + step;
            for (const std::byte* source : sources)
              __builtin_prefetch(source + offset);
          },
          [&](int64_t j, const auto& read) HWY_ATTR {
            Vec<T> sums[kRows];
            for (int64_t r = 0; r < kRows; ++r)
              sums[r] = load(c + r * rows.c_stride + j);
#pragma GCC unroll 8
            for (int64_t s = 0; s < kStreams; ++s) {
              const Vec<T> b = read(sources[s] + j * Loader::kSize);
              for (int64_t r = 0; r < kRows; ++r)
                sums[r] = multiply_add<T>(factors[r][s], b, sums[r]);
            }
            for (int64_t r = 0; r < kRows; ++r)
              store<T>(sums[r], c + r * rows.c_stride + j);
          });
    }
  }
}

template <typename T>
bool multiply(const GemmTile& tile) {
  const bool by_columns = tile.b.row_stride == 1 && tile.k > 1;
  if (!by_columns && tile.b.column_stride != 1) return false;
  return with_loader<T>(tile.b.dtype, [&](const auto loader) HWY_ATTR {
    Rows<T> rows{nullptr, round_up(tile.k, kLanes<T>) + kLanes<T>, nullptr,
                 round_up(tile.n, kLanes<T>) + kLanes<T>,
                 tile.m == 1 ? 1 : round_up(tile.m, kGroup)};
    rows.a = scratch<T>(Scratch::kOperands,
                        rows.count * (rows.a_stride + rows.c_stride));
    rows.c = rows.a + rows.count * rows.a_stride;
    load_rows(tile.a, tile.m, tile.k, rows.a, rows.a_stride);
    std::fill(rows.a + tile.m * rows.a_stride, rows.c, T{0});
    if (by_columns) {
      tile.m == 1 ? dot_columns<T, 1>(loader, tile, rows)
                  : dot_columns<T, kGroup>(loader, tile, rows);
    } else {
      tile.m == 1 ? add_rows<T, 1>(loader, tile, rows)
                  : add_rows<T, kGroup>(loader, tile, rows);
    }
    for (int64_t i = 0; i < tile.m; ++i) {
      T* const target = reinterpret_cast<T*>(tile.c.at(i, 0));
      const T* const sums = rows.c + i * rows.c_stride;
      for (int64_t j = 0; j < tile.n; ++j)
        target[j] = tile.accumulates ? target[j] + sums[j] : sums[j];
    }
  });
}

}  // namespace

bool few_rows_on_target(const GemmTile& tile) {
  // Without vectors there is nothing to gain.
  if constexpr (kLanes<float> == 1) return false;
  if (tile.c.dtype == DType::kF64) return multiply<double>(tile);
  return tile.c.dtype == DType::kF32 ? multiply<float>(tile)
                                     : multiply<int32_t>(tile);
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(few_rows_on_target);

bool multiply_few_rows(const GemmTile& tile) {
  return HWY_DYNAMIC_DISPATCH(few_rows_on_target)(tile);
}

}  // namespace optape
#endif
