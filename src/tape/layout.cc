#include "tape/layout.h"

#include <algorithm>

namespace optape {

StoredLayout::StoredLayout(const TensorValue& tensor)
    : shape_(tensor.data_shape()) {
  const Shape strides =
      tensor.region.empty() ? tensor.strides : row_major_strides(shape_);
  axes_.reserve(shape_.size());
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
    if (shape_[axis] == 0 || (shape_[axis] > 1 && strides[axis] != 0)) {
      axes_.push_back(axis);
    }
  }
  std::ranges::sort(axes_, [&](int64_t a, int64_t b) {
    return strides[a] != strides[b] ? strides[a] > strides[b] : a < b;
  });
  stored_shape_.reserve(axes_.size());
  for (const int64_t axis : axes_) stored_shape_.push_back(shape_[axis]);
}

Tensor StoredLayout::gather(const Tensor& data) const {
  return data.permute(axes_).contiguous();
}

Tensor StoredLayout::view(const Tensor& stored) const {
  const Shape dense = row_major_strides(stored_shape_);
  Shape strides(shape_.size(), 0);
  for (size_t i = 0; i < axes_.size(); ++i) strides[axes_[i]] = dense[i];
  return stored.strided(shape_, std::move(strides));
}

std::vector<Bytes> cut_into_chunks(const Tensor& gathered) {
  constexpr int64_t kChunkSize = 64 << 10;
  const int64_t total = gathered.byte_count();
  // A KV cache grows by rows within each head, which shifts all later heads.
  // Cutting afresh at every such matrix keeps their chunks the same. Only rows
  // as short as a head's count, lest a batch of activations be cut otherwise
  // than its flattened view.
  constexpr int64_t kLongestHead = 256;
  int64_t period = total;
  if (gathered.rank() >= 3 && gathered.dim(-1) <= kLongestHead) {
    const int64_t matrix =
        gathered.dim(-2) * gathered.dim(-1) * size_of(gathered.dtype());
    if (matrix >= kChunkSize) period = matrix;
  }
  std::vector<Bytes> chunks;
  for (int64_t start = 0; start < total; start += period) {
    for (int64_t at = 0; at < period; at += kChunkSize) {
      chunks.emplace_back(gathered.data() + start + at,
                          std::min(kChunkSize, period - at));
    }
  }
  return chunks;
}

}  // namespace optape
