// A block of `b` is packed into L2. A few rows of `a` at a time then stay in
// L1, and meet each of its panels.

#include <algorithm>
#include <vector>

#include "kernels/gemm_tile.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_blocked.cc"
#include <hwy/foreach_target.h>

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

// The cache lines of what will be packed next. Panels fetch them while they
// multiply, so that memory and arithmetic overlap.
class Lookahead {
 public:
  void aim(Matrix block, int64_t rows, int64_t columns) {
    if (block.is_column_major()) {
      block = block.transposed();
      std::swap(rows, columns);
    }
    row_ = block.data;
    step_ = block.row_stride * block.element_size;
    length_ = columns * block.element_size;
    rows_left_ = block.column_stride == 1 && columns > 0 ? rows : 0;
    offset_ = -static_cast<int64_t>(reinterpret_cast<uintptr_t>(row_) % kLine);
  }

  int64_t lines_left() const { return rows_left_ * (length_ / kLine + 1); }

  // Returns the new end of the list.
  const std::byte** list(const std::byte** lines, int64_t most) {
    const std::byte** const end = lines + most;
    while (lines != end && rows_left_ > 0) {
      const int64_t count = std::min<int64_t>(
          end - lines, (length_ - offset_ + kLine - 1) / kLine);
      const std::byte* const first = row_ + offset_;
      for (int64_t i = 0; i < count; ++i) lines[i] = first + i * kLine;
      lines += count;
      offset_ += count * kLine;
      if (offset_ < length_) break;
      row_ += step_;
      --rows_left_;
      offset_ =
          -static_cast<int64_t>(reinterpret_cast<uintptr_t>(row_) % kLine);
    }
    return lines;
  }

 private:
  static constexpr int64_t kLine = 64;
  const std::byte* row_ = nullptr;
  int64_t step_ = 0;
  int64_t length_ = 0;
  int64_t rows_left_ = 0;
  int64_t offset_ = 0;
};

template <typename T>
class BlockedProduct {
 public:
  explicit BlockedProduct(const GemmTile& tile)
      : tile_(tile),
        depth_(std::min(tile.schedule.depth, tile.k)),
        columns_(std::min(tile.schedule.columns, tile.n)),
        // The odd line keeps rows and panels out of each other's cache sets.
        a_stride_(round_up(depth_ / kPacked<T> + 1, 2 * kLine) + kLine),
        panel_size_((depth_ / kPacked<T> + 1) * kWidth + kLine),
        by_columns_(tile.a.is_column_major() && kPacked<T> == 1 && tile.m > 1) {
    const int64_t b_size = round_up(columns_, kWidth) / kWidth * panel_size_;
    packed_b_ =
        scratch<T>(Scratch::kOperands, b_size + a_stride_ * kColumnBlock);
    packed_a_ = packed_b_ + b_size;
  }

  void run() {
    for (int64_t j = 0; j < tile_.n; j += columns_) {
      for (int64_t p = 0; p < tile_.k; p += depth_) {
        const bool is_last = p + depth_ >= tile_.k;
        const int64_t next_p = is_last ? 0 : p + depth_;
        const int64_t next_j = is_last ? j + columns_ : j;
        if (tile_.streams_b)
          next_b_.aim(tile_.b.from(next_p, next_j),
                      std::min(depth_, tile_.k - next_p),
                      std::min(columns_, tile_.n - next_j));
        multiply_block(p, j);
      }
    }
  }

 private:
  static constexpr int64_t kWidth = kPanelWidth<T>;
  static constexpr int64_t kLine = 64 / sizeof(T);
  // A column-major `a` is packed as it lies, so many rows at a time.
  static constexpr int64_t kColumnBlock = 8 * kPanelRows;
  static constexpr int64_t kMostLines = 1024;

  // Points the product at rows of `a`, converting them if need be.
  void take_rows(int64_t top, int64_t rows, int64_t p, int64_t depth,
                 PanelProduct<T>& product) const {
    const Matrix source = tile_.a.from(top, p);
    if (by_columns_) {
      load_rows(source.transposed(), depth, rows, packed_a_, kColumnBlock);
      product.a_row_stride = 1;
      product.a_depth_stride = kColumnBlock;
    } else if (source.dtype == kDTypeOf<T> && source.column_stride == 1) {
      product.a = reinterpret_cast<const T*>(source.data);
      product.a_row_stride = source.row_stride;
      return;
    } else {
      pack_rows(source, rows, depth, packed_a_, a_stride_);
    }
    product.a = packed_a_;
  }

  void multiply_block(int64_t p, int64_t j) {
    const int64_t depth = std::min(depth_, tile_.k - p);
    const int64_t columns = std::min(columns_, tile_.n - j);
    pack_panels(tile_.b.from(p, j), depth, columns, packed_b_, panel_size_);
    PanelProduct<T> product{nullptr,
                            a_stride_,
                            1,
                            nullptr,
                            (depth + kPacked<T> - 1) / kPacked<T>,
                            nullptr,
                            tile_.c.row_stride,
                            tile_.accumulates || p > 0};
    const int64_t height = by_columns_ ? kColumnBlock : kPanelRows;
    for (int64_t top = 0; top < tile_.m; top += height) {
      const int64_t rows = std::min(height, tile_.m - top);
      take_rows(top, rows, p, depth, product);
      const int64_t calls = round_up(rows, kPanelRows) / kPanelRows *
                            (round_up(columns, kWidth) / kWidth);
      const std::byte** const end =
          look_ahead((tile_.m - top + height - 1) / height,
                     std::min(kMostLines, calls * (product.depth / 2)));
      const auto lines_per_call =
          static_cast<uint32_t>(end - lines_ + calls - 1) /
          static_cast<uint32_t>(calls);
      product.ahead = lines_;
      for (int64_t i = 0; i < rows; i += kPanelRows) {
        if (i > 0) product.a += kPanelRows;
        product.b = packed_b_;
        for (int64_t column = 0; column < columns;
             column += kWidth, product.b += panel_size_) {
          product.ahead_count =
              std::min<int64_t>(lines_per_call, end - product.ahead);
          product.c = reinterpret_cast<T*>(tile_.c.data) +
                      (top + i) * product.c_stride + j + column;
          multiply(std::min(kPanelRows, rows - i),
                   std::min(kWidth, columns - column), product);
          product.ahead += product.ahead_count;
        }
      }
    }
  }

  // Lists a share of the next block of `b`. It comes as late as it can, lest it
  // push this block out of L2.
  const std::byte** look_ahead(int64_t turns, int64_t most) {
    const int64_t left = next_b_.lines_left();
    if (left == 0 || 2 * left < (turns - 1) * most) return lines_;
    return next_b_.list(lines_, std::min(most, left / turns + 1));
  }

  static void multiply(int64_t rows, int64_t columns,
                       const PanelProduct<T>& product) {
    const int64_t vectors = round_up(columns, kLanes<T>) / kLanes<T>;
    if (columns % kLanes<T> == 0) return multiply_panel(rows, vectors, product);
    T edge[kPanelRows * kWidth];
    PanelProduct<T> aside = product;
    aside.c = edge;
    aside.c_stride = kWidth;
    aside.accumulates = false;
    multiply_panel(rows, vectors, aside);
    for (int64_t i = 0; i < rows; ++i) {
      T* row = product.c + i * product.c_stride;
      for (int64_t j = 0; j < columns; ++j)
        row[j] = product.accumulates ? row[j] + edge[i * kWidth + j]
                                     : edge[i * kWidth + j];
    }
  }

  const GemmTile& tile_;
  const int64_t depth_;
  const int64_t columns_;
  const int64_t a_stride_;
  const int64_t panel_size_;
  const bool by_columns_;
  T* packed_a_;
  T* packed_b_;
  Lookahead next_b_;
  const std::byte* lines_[kMostLines];
};

}  // namespace

void blocked_on_target(const GemmTile& tile) {
  if (tile.c.dtype == DType::kF64) return BlockedProduct<double>(tile).run();
  if (tile.c.dtype == DType::kF32) return BlockedProduct<float>(tile).run();
  BlockedProduct<int32_t>(tile).run();
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(blocked_on_target);

void multiply_blocked(const GemmTile& tile) {
  HWY_DYNAMIC_DISPATCH(blocked_on_target)(tile);
}

}  // namespace optape
#endif
