#pragma once

#include <functional>

#include "core/call.h"

// Changes to the tensors of a loaded call that keep their kind of layout.

namespace optape {

// An axis of a tensor, or an integer that repeats a size.
struct SizeSlot {
  static constexpr int64_t kInteger = -1;

  std::string leaf;  // As leaves_of names it.
  int64_t axis = kInteger;
  // Its size is this share of a size that it is tied to, rounded up.
  int64_t factor = 1;
  int64_t divisor = 1;

  int64_t size_for(int64_t size) const {
    return (size * factor + divisor - 1) / divisor;
  }
  bool operator==(const SizeSlot&) const = default;
};
using SizeSlots = std::vector<SizeSlot>;

// Visits the values that were passed, within lists too.
void for_each_passed(
    Call& call, const std::function<void(const std::string&, Value&)>& visit);

// The size that all of them have or are tied to, or 0.
int64_t size_at(Call& call, const SizeSlots& slots);

// Keeps `length` elements from `start` on. With `wraps_indices`, integers that
// may have indexed the axis are brought into its range.
Call cut(Call call, const SizeSlots& slots, int64_t start, int64_t length,
         bool wraps_indices);

// Whether two tensors are views of one buffer.
bool has_aliases(const Call& call);
Call without_aliases(Call call);

// These two keep the order of axes in memory, with gaps of at most so many
// elements.
Shape strides_for(const TensorValue& tensor, const Shape& shape,
                  int64_t most_gap);
void limit_gaps(TensorValue& tensor, int64_t most);
// Gives it these elements, which have its shape, in its own layout.
void set_elements(TensorValue& tensor, const Tensor& elements);

}  // namespace optape
