#include "kernels/gemm.h"

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "core/convert.h"
#include "kernels/gemm_tile.h"
#include "kernels/parallel.h"
#include "kernels/scratch.h"

namespace optape {
namespace {

int64_t parts_of(int64_t size, int64_t most) {
  return (size + most - 1) / most;
}

// The size of `parts` equal parts, in whole steps.
int64_t part_size(int64_t size, int64_t parts, int64_t step) {
  return parts_of(parts_of(size, parts), step) * step;
}

// Whole panels and cache lines of every instruction set.
constexpr int64_t kRowStep = 6;
constexpr int64_t kColumnStep = 64;
constexpr int64_t kDepthStep = 16;

Schedule with_defaults(Schedule schedule, int64_t m, int64_t n, int64_t k,
                       int64_t element_size, bool streams_b,
                       bool is_column_major) {
  const CacheSizes& caches = cache_sizes();
  // The rows of a panel take about a third of L1, and the block half of L2.
  // With few rows it is replaced so soon that the next one has to fit beside
  // it, and a streamed one is best long in the direction that memory runs.
  const int64_t deep = std::clamp<int64_t>(
      caches.first * 3 / 8 / (kRowStep * std::min<int64_t>(element_size, 4)),
      256, 1024);
  const int64_t depth =
      m < 256 && streams_b && !is_column_major ? deep / 4 : deep;
  if (schedule.depth == 0)
    schedule.depth = part_size(k, parts_of(k, depth), kDepthStep);
  const int64_t block = caches.second / (m < 256 ? 4 : 2);
  const int64_t columns =
      std::max(kColumnStep, block / (schedule.depth * element_size) /
                                kColumnStep * kColumnStep);
  if (schedule.columns == 0)
    schedule.columns = part_size(n, parts_of(n, columns), kColumnStep);
  if (schedule.rows == 0)
    schedule.rows = part_size(m, parts_of(m, 2048), kRowStep);
  return schedule;
}

void multiply_tile(const GemmTile& tile, bool has_few_rows) {
  if (!has_few_rows || !multiply_few_rows(tile)) multiply_blocked(tile);
}

// The factors of `count` rows of an operand, from `first`, at one depth.
template <typename T>
std::vector<T> factors_of(const Scales& scales, bool is_b, int64_t first,
                          int64_t count, int64_t p) {
  std::vector<T> factors(count, 1);
  if (!scales.values.defined()) return factors;
  const Matrix values =
      is_b ? Matrix::of(scales.values).transposed() : Matrix::of(scales.values);
  const int64_t across = is_b ? scales.block_columns : scales.block_rows;
  const int64_t along = is_b ? scales.block_rows : scales.block_columns;
  const int64_t from = first / across;
  std::vector<T> blocks((first + count - 1) / across - from + 1);
  convert(values.dtype, values.at(from, p / along), values.row_stride,
          sizeof(T) == 8 ? DType::kF64 : DType::kF32, blocks.data(), 1,
          std::ssize(blocks));
  if (across == 1) return blocks;
  for (int64_t i = 0; i < count; ++i)
    factors[i] = blocks[(first + i) / across - from];
  return factors;
}

template <typename T, typename Sum>
void add_scaled(const GemmTile& tile, const Sum* sums,
                const std::vector<T>& by_row, const std::vector<T>& by_column,
                T alpha, bool accumulates) {
  for (int64_t i = 0; i < tile.m; ++i, sums += tile.n) {
    T* const target = reinterpret_cast<T*>(tile.c.at(i, 0));
    const T factor = alpha * by_row[i];
    for (int64_t j = 0; j < tile.n; ++j)
      target[j] = static_cast<T>(sums[j]) * factor * by_column[j] +
                  (accumulates ? target[j] : 0);
  }
}

// Each group along the depth is summed apart, and then scaled.
template <typename T>
void multiply_scaled(const GemmTile& tile, bool has_few_rows, int64_t row,
                     int64_t column, const GemmOptions& options) {
  int64_t group = tile.k;
  if (options.a_scales.values.defined())
    group = std::min(group, options.a_scales.block_columns);
  if (options.b_scales.values.defined())
    group = std::min(group, options.b_scales.block_rows);
  const bool is_integer = sums_in_i32(tile.a.dtype, tile.b.dtype, group);
  const DType sum_type = is_integer ? DType::kI32 : tile.c.dtype;
  const Matrix sums{
      scratch_bytes(Scratch::kPartialSums, tile.m * tile.n * size_of(sum_type)),
      sum_type, size_of(sum_type), tile.n, 1};
  for (int64_t p = 0; p < tile.k; p += group) {
    multiply_tile(
        {tile.a.from(0, p), tile.b.from(p, 0), sums, tile.m, tile.n,
         std::min(group, tile.k - p), false, tile.schedule, tile.streams_b},
        has_few_rows);
    const std::vector<T> by_row =
        factors_of<T>(options.a_scales, false, row, tile.m, p);
    const std::vector<T> by_column =
        factors_of<T>(options.b_scales, true, column, tile.n, p);
    const auto add = [&](const auto* values) {
      add_scaled(tile, values, by_row, by_column, static_cast<T>(options.alpha),
                 tile.accumulates || p > 0);
    };
    is_integer ? add(reinterpret_cast<const int32_t*>(sums.data))
               : add(reinterpret_cast<const T*>(sums.data));
  }
}

}  // namespace

bool sums_in_i32(DType a, DType b, int64_t depth) {
  const auto reach = [](DType dtype) -> int64_t {
    return dtype == DType::kI8 ? 128 : dtype == DType::kU8 ? 255 : INT32_MAX;
  };
  return depth <= INT32_MAX / (reach(a) * reach(b)) &&
         reach(a) * reach(b) < INT32_MAX;
}

void gemm(const Tensor& a, const Tensor& b, const Tensor& c,
          const GemmOptions& options) {
  const int64_t m = a.dim(-2);
  const int64_t k = a.dim(-1);
  const int64_t n = b.dim(-1);
  const bool is_scaled = options.alpha != 1 ||
                         options.a_scales.values.defined() ||
                         options.b_scales.values.defined();
  const bool is_integer = c.dtype() == DType::kI32 && !is_scaled &&
                          sums_in_i32(a.dtype(), b.dtype(), k);
  if (b.dim(-2) != k || c.dim(-2) != m || c.dim(-1) != n ||
      (n > 1 && c.strides().back() != 1) ||
      (c.dtype() > DType::kF32 && !is_integer)) {
    throw std::logic_error("gemm: the operands do not fit together");
  }
  if (c.numel() == 0 || (k == 0 && options.accumulates)) return;
  if (k == 0) return c.copy_from(Tensor::scalar(0));

  const bool streams_b = n * k * size_of(b.dtype()) > 2 * cache_sizes().second;
  const Schedule schedule = with_defaults(
      options.schedule, m, n, k, is_integer ? 2 : size_of(c.dtype()), streams_b,
      Matrix::of(b).is_column_major());
  const bool has_few_rows = m <= kFewRows && options.schedule.depth == 0;
  // How the result is cut up changes no sum. Each part packs its own operands,
  // so there are no more parts than keep the threads busy.
  constexpr int64_t kWorkPerTask = 1 << 19;
  const int64_t batch = c.numel() / (m * n);
  const int64_t work = std::max(m, 2 * kFewRows) * n * k;
  const int64_t wanted = std::clamp<int64_t>(work / kWorkPerTask, 1,
                                             parts_of(thread_count(), batch));
  const int64_t most_columns = has_few_rows ? 8192 / m
                               : is_scaled  ? schedule.columns
                                            : n;
  int64_t down = parts_of(
      m, is_scaled ? std::min<int64_t>(schedule.rows, 384) : schedule.rows);
  int64_t across = parts_of(n, most_columns);
  // Blocks of `b` are packed apart anyway, and more parts let a thread make up
  // for one that is held back.
  if (wanted > 1 && !has_few_rows)
    across =
        std::max(across, std::min(parts_of(n, schedule.columns), 4 * wanted));
  while (down * across % wanted != 0)
    ++(has_few_rows || n / across >= m / down ? across : down);
  const int64_t rows = options.schedule.rows > 0 ? schedule.rows
                       : has_few_rows            ? m
                                                 : part_size(m, down, kRowStep);
  const int64_t columns = part_size(
      n, across, options.schedule.columns > 0 ? schedule.columns : kColumnStep);
  across = parts_of(n, columns);
  const int64_t tiles = parts_of(m, rows) * across;
  parallel_for(batch * tiles, std::max<int64_t>(1, kWorkPerTask * tiles / work),
               [&](int64_t task, int64_t end) {
                 for (; task < end; ++task) {
                   const auto matrix = [&](const Tensor& tensor) {
                     return Matrix::of(tensor.rank() == 2
                                           ? tensor
                                           : tensor.block(task / tiles, 2));
                   };
                   const int64_t row = task % tiles / across * rows;
                   const int64_t column = task % across * columns;
                   const GemmTile tile{matrix(a).from(row, 0),
                                       matrix(b).from(0, column),
                                       matrix(c).from(row, column),
                                       std::min(rows, m - row),
                                       std::min(columns, n - column),
                                       k,
                                       options.accumulates,
                                       schedule,
                                       streams_b};
                   if (!is_scaled) {
                     multiply_tile(tile, has_few_rows);
                   } else {
                     (c.dtype() == DType::kF64
                          ? multiply_scaled<double>
                          : multiply_scaled<float>)(tile, has_few_rows, row,
                                                    column, options);
                   }
                 }
               });
}

}  // namespace optape
