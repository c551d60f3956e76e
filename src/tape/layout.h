#pragma once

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

  int64_t element_count() const { return optape::element_count(stored_shape_); }

  // The elements in stored order; copies only what has gaps.
  Tensor gather(const Tensor& data) const;
  // The inverse: a view of stored elements in the tensor's own shape.
  Tensor view(const Tensor& stored) const;

 private:
  Shape shape_;
  Shape axes_;  // The stored axes, outermost first.
  Shape stored_shape_;
};

// Cuts gathered elements into chunks.
std::vector<Bytes> cut_into_chunks(const Tensor& gathered);

}  // namespace optape
