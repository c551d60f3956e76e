#include <algorithm>

#include "core/convert.h"
#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/packing.cc"
#include <hwy/foreach_target.h>

#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
// A vector whose 128-bit blocks lie `stride` apart.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* source, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(T) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, source);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d,
                       load_blocks(half, source + kBlocks / 2 * stride, stride),
                       load_blocks(half, source, stride));
  }
}
#endif

// kLanes<T> rows become as many columns of a panel. The loads cross the blocks
// of a vector, which leaves only cheap shuffles.
template <typename T>
void transpose(const T* HWY_RESTRICT source, int64_t stride, int64_t count,
               T* HWY_RESTRICT target) {
  int64_t p = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr int64_t kBlock = 16 / sizeof(T);
  const Tag<T> d;
  for (; p + kBlock <= count; p += kBlock) {
    Vec<T> rows[kBlock];
    for (int64_t i = 0; i < kBlock; ++i)
      rows[i] = load_blocks(d, source + i * stride + p, kBlock * stride);
    for (int64_t round = 1; round < kBlock; round *= 2) {
      Vec<T> mixed[kBlock];
      for (int64_t i = 0; i < kBlock / 2; ++i) {
        mixed[2 * i] = hn::InterleaveLower(d, rows[i], rows[i + kBlock / 2]);
        mixed[2 * i + 1] =
            hn::InterleaveUpper(d, rows[i], rows[i + kBlock / 2]);
      }
      for (int64_t i = 0; i < kBlock; ++i) rows[i] = mixed[i];
    }
    for (int64_t i = 0; i < kBlock; ++i)
      store<T>(rows[i], target + (p + i) * kPanelWidth<T>);
  }
#endif
  for (; p < count; ++p) {
    for (int64_t i = 0; i < kLanes<T>; ++i)
      target[p * kPanelWidth<T> + i] = source[i * stride + p];
  }
}

template <typename Stored>
void widen_bytes(const std::byte* source, int64_t step, int64_t count,
                 std::byte* HWY_RESTRICT target) {
  using Short __attribute__((may_alias)) = int16_t;
  const auto* bytes = reinterpret_cast<const Stored*>(source);
  auto* shorts = reinterpret_cast<Short*>(target);
  if (step == 1) {
    for (int64_t i = 0; i < count; ++i)
      shorts[i] = bytes[i];  // NOLINT(bugprone-signed-char-misuse)
  } else {
    for (int64_t i = 0; i < count; ++i)
      shorts[i] = bytes[i * step];  // NOLINT(bugprone-signed-char-misuse)
  }
  if (count % 2 == 1) shorts[count] = 0;
}

template <typename T>
void pack_column_major(const Matrix& source, int64_t depth, int64_t columns,
                       T* target, int64_t panel_size) {
  const int64_t steps = (depth + kPacked<T> - 1) / kPacked<T>;
  const int64_t stride = round_up(steps, kLanes<T>) + kLanes<T>;
  T* const rows = scratch<T>(Scratch::kTransposing, kLanes<T> * stride);
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    T* const panel =
        target + j / kPanelWidth<T> * panel_size + j % kPanelWidth<T>;
    const int64_t count = std::min(kLanes<T>, columns - j);
    if (source.dtype == kDTypeOf<T> && count == kLanes<T>) {
      transpose(reinterpret_cast<const T*>(source.at(0, j)),
                source.column_stride, steps, panel);
      continue;
    }
    pack_rows(source.from(0, j).transposed(), count, depth, rows, stride);
    std::fill(rows + count * stride, rows + kLanes<T> * stride, T{0});
    transpose(rows, stride, steps, panel);
  }
}

// Up to a panel's width of rows, two steps of depth to an element.
void pack_pairs(const Matrix& source, int64_t depth, int64_t columns,
                int32_t* target) {
  constexpr int64_t kWidth = kPanelWidth<int32_t>;
  int32_t* const rows =
      scratch<int32_t>(Scratch::kTransposing, (depth + 1) * kWidth);
  load_rows(source, depth, columns, rows, kWidth);
  std::fill_n(rows + depth * kWidth, kWidth, 0);
  for (int64_t p = 0; p < depth; p += 2) {
    for (int64_t j = 0; j < columns; j += kLanes<int32_t>) {
      const int32_t* first = rows + p * kWidth + j;
      store<int32_t>(hn::Or(hn::And(load(first), splat(0xFFFF)),
                            hn::ShiftLeft<16>(load(first + kWidth))),
                     target + p / 2 * kWidth + j);
    }
  }
}

}  // namespace

template <typename T>
void load_rows(const Matrix& source, int64_t rows, int64_t columns, T* target,
               int64_t stride) {
  const auto with_vectors = [&](const auto loader) HWY_ATTR {
    const int64_t whole = columns / kLanes<T> * kLanes<T>;
    const int64_t step = source.row_stride * loader.kSize;
    const std::byte* row = source.data;
    for (T *out = target, *const end = target + rows * stride; out != end;
         out += stride, row += step) {
      for (int64_t j = 0; j < whole; j += kLanes<T>)
        store<T>(loader(row + j * loader.kSize), out + j);
      if (whole < columns)
        store<T>(
            load_first<T>(loader, row + whole * loader.kSize, columns - whole),
            out + whole);
    }
  };
  if (source.column_stride == 1 && with_loader<T>(source.dtype, with_vectors))
    return;
  for (int64_t i = 0; i < rows; ++i, target += stride) {
    convert(source.dtype, source.at(i, 0), source.column_stride, kDTypeOf<T>,
            target, 1, columns);
    std::fill(target + columns, target + round_up(columns, kLanes<T>), T{0});
  }
}

template <typename T>
void pack_rows(const Matrix& source, int64_t rows, int64_t depth, T* target,
               int64_t stride) {
  if constexpr (kPacked<T> == 1) {
    load_rows(source, rows, depth, target, stride);
  } else {
    for (int64_t i = 0; i < rows; ++i) {
      (source.dtype == DType::kI8
           ? widen_bytes<int8_t>
           : widen_bytes<uint8_t>)(source.at(i, 0), source.column_stride, depth,
                                   reinterpret_cast<std::byte*>(target +
                                                                i * stride));
    }
  }
}

template <typename T>
void pack_panels(const Matrix& source, int64_t depth, int64_t columns,
                 T* target, int64_t panel_size) {
  if (source.is_column_major())
    return pack_column_major(source, depth, columns, target, panel_size);
  // A few rows at a time are as many streams, which memory serves best.
  constexpr int64_t kRows = 8;
  for (int64_t p = 0; p < depth; p += kRows) {
    T* panel = target + p / kPacked<T> * kPanelWidth<T>;
    for (int64_t j = 0; j < columns; j += kPanelWidth<T>, panel += panel_size) {
      const int64_t rows = std::min(kRows, depth - p);
      const int64_t count = std::min(kPanelWidth<T>, columns - j);
      if constexpr (kPacked<T> == 1) {
        load_rows(source.from(p, j), rows, count, panel, kPanelWidth<T>);
      } else {
        pack_pairs(source.from(p, j), rows, count, panel);
      }
    }
  }
}

template void load_rows(const Matrix&, int64_t, int64_t, double*, int64_t);
template void load_rows(const Matrix&, int64_t, int64_t, float*, int64_t);
template void load_rows(const Matrix&, int64_t, int64_t, int32_t*, int64_t);
template void pack_rows(const Matrix&, int64_t, int64_t, double*, int64_t);
template void pack_rows(const Matrix&, int64_t, int64_t, float*, int64_t);
template void pack_rows(const Matrix&, int64_t, int64_t, int32_t*, int64_t);
template void pack_panels(const Matrix&, int64_t, int64_t, double*, int64_t);
template void pack_panels(const Matrix&, int64_t, int64_t, float*, int64_t);
template void pack_panels(const Matrix&, int64_t, int64_t, int32_t*, int64_t);

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
