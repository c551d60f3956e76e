#include "tape/layout.h"

#include <algorithm>

namespace optape {

StoredLayout::StoredLayout(const TensorValue& tensor)
    : shape_(tensor.data_shape()) {
  // A region is stored in row-major order.
  const auto stride = [&](int64_t axis) {
    return tensor.region.empty() ? tensor.strides[axis] : 1;
  };
  axes_.reserve(shape_.size());
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
    if (shape_[axis] == 0 || (shape_[axis] > 1 && stride(axis) != 0)) {
      axes_.push_back(axis);
      element_count_ *= shape_[axis];
    }
  }
  std::ranges::sort(axes_, [&](int64_t a, int64_t b) {
    return stride(a) != stride(b) ? stride(a) > stride(b) : a < b;
  });
}

bool StoredLayout::is_order_of(const Tensor& data) const {
  int64_t dense = 1;
  for (size_t i = axes_.size(); i-- > 0;) {
    if (data.strides()[axes_[i]] != dense) return false;
    dense *= shape_[axes_[i]];
  }
  return true;
}

Tensor StoredLayout::gather(const Tensor& data) const {
  return data.permute(axes_).contiguous();
}

Tensor StoredLayout::view(const Tensor& stored) const {
  Shape strides(shape_.size(), 0);
  int64_t dense = 1;
  for (size_t i = axes_.size(); i-- > 0;) {
    strides[axes_[i]] = dense;
    dense *= std::max<int64_t>(shape_[axes_[i]], 1);
  }
  return stored.strided(shape_, std::move(strides));
}

ChunkGrid StoredLayout::grid(int64_t element_size) const {
  const int64_t total = element_count_ * element_size;
  int64_t period = total;
  int64_t chunk_size = 64 << 10;
  // A KV cache grows by rows within each head, which shifts all later heads.
  // Cutting afresh at every such matrix, every 64 rows, keeps their chunks the
  // same. Only rows as short as a head's count, lest a batch of activations be
  // cut otherwise than its flattened view.
  constexpr int64_t kLongestRow = 256;
  constexpr int64_t kShortestRow = 32;
  constexpr int64_t kRowsPerChunk = 64;
  if (axes_.size() >= 3) {
    const int64_t row = shape_[axes_.back()];
    const int64_t rows = shape_[axes_[axes_.size() - 2]];
    if (row >= kShortestRow && row <= kLongestRow && rows >= kRowsPerChunk) {
      period = rows * row * element_size;
      chunk_size = kRowsPerChunk * row * element_size;
    }
  }
  return {total, period, chunk_size};
}

}  // namespace optape
