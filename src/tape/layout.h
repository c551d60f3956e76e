#pragma once

#include <algorithm>
#include <vector>

#include "core/file.h"
#include "core/value.h"

namespace optape {

// Where a tensor's stored bytes are cut into chunks: after every `chunk_size`
// bytes, and afresh after every `period`.
struct ChunkGrid {
  int64_t total = 0;
  int64_t period = 0;
  int64_t chunk_size = 0;

  // Calls `visit(offset, size)` for each chunk.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (int64_t start = 0; start < total; start += period) {
      for (int64_t at = 0; at < period; at += chunk_size)
        visit(start + at, std::min(chunk_size, period - at));
    }
  }
};

// The order in which a tensor's elements are stored: that of its memory, with
// gaps closed and broadcast axes kept once. A dense tensor is thus stored as it
// lies, and shares its chunks with its transposes and reshapes.
class StoredLayout {
 public:
  explicit StoredLayout(const TensorValue& tensor);

  int64_t element_count() const { return element_count_; }

  // Whether the elements of `data` already lie in stored order.
  bool is_order_of(const Tensor& data) const;
  // The elements in stored order; copies only what has gaps.
  Tensor gather(const Tensor& data) const;
  // The inverse: a view of stored elements in the tensor's own shape.
  Tensor view(const Tensor& stored) const;

  ChunkGrid grid(int64_t element_size) const;

 private:
  Shape shape_;
  Shape axes_;  // The stored axes, outermost first.
  int64_t element_count_ = 1;
};

}  // namespace optape
