#pragma once

#include <functional>
#include <vector>

#include "core/file.h"
#include "core/value.h"

namespace optape {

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

  // Visits the chunks of elements that lie in stored order.
  void cut(const std::byte* elements, int64_t element_size,
           const std::function<void(Bytes)>& visit) const;

 private:
  Shape shape_;
  Shape axes_;  // The stored axes, outermost first.
  int64_t element_count_ = 1;
};

}  // namespace optape
