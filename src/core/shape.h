#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace optape {

// Sizes, strides, axes and indices alike.
using Shape = std::vector<int64_t>;

// Throws InvalidCall for a negative size or a product that overflows.
int64_t element_count(const Shape& shape);

Shape row_major_strides(const Shape& shape);

// NumPy's broadcasting; throws InvalidCall where the shapes disagree.
Shape broadcast_shapes(const Shape& a, const Shape& b);

// Resolves a negative axis. A scalar has the axes 0 and -1, as in PyTorch.
int64_t normalize_axis(int64_t axis, int64_t rank);

// The coordinates of the element at a row-major position.
Shape unravel(int64_t position, const Shape& shape);

// Sizes `from` up to `to`; negative bounds count from the end.
Shape slice(const Shape& shape, int64_t from, int64_t to);

Shape concatenate(Shape head, const Shape& tail);

// "[2, 3]"
std::string to_string(const Shape& shape);

}  // namespace optape
