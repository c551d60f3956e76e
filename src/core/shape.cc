#include "core/shape.h"

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"

namespace optape {

int64_t element_count(const Shape& shape) {
  // Leaves room to multiply by any element size.
  constexpr int64_t kLimit = int64_t{1} << 56;
  // One more is the axis of an element's bytes.
  if (std::ssize(shape) > kMostAxes + 1)
    throw InvalidCall("the rank {} exceeds {}", shape.size(), kMostAxes);
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    empty |= size == 0;
    if (size < 0 ||
        __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kLimit) {
      throw InvalidCall("{} is not a possible shape", to_string(shape));
    }
  }
  return empty ? 0 : count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) {
      throw InvalidCall("shapes {} and {} do not broadcast", to_string(a),
                        to_string(b));
    }
    ++size;
  }
  return result;
}

int64_t normalize_axis(int64_t axis, int64_t rank) {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count) {
    throw InvalidCall("axis {} is outside a tensor of rank {}", axis, rank);
  }
  return axis < 0 ? axis + count : axis;
}

Shape unravel(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    index[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return index;
}

Shape slice(const Shape& shape, int64_t from, int64_t to) {
  const auto at = [&](int64_t bound) {
    const int64_t rank = std::ssize(shape);
    return shape.begin() +
           std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  return {at(from), std::max(at(from), at(to))};
}

Shape concatenate(Shape head, const Shape& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t size : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(size);
  }
  return text + "]";
}

}  // namespace optape
