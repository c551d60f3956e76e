#pragma once

#include <vector>

#include "core/tensor.h"

// Pooling, as loops over the windows of the last few axes.

namespace optape {

// The input positions that one output position reads along one axis.
struct Span {
  int64_t begin;
  int64_t end;
  int64_t step = 1;
  int64_t padded_size = 0;  // With the padding that it covers.
};

// For each pooled axis, a span for each output position.
struct Windows {
  Shape input_size;
  std::vector<std::vector<Span>> spans;

  Shape output_size() const;
  int64_t largest() const;  // The most elements in one window.
  // The number of elements in each window, in the shape of the output.
  Tensor sizes(bool counts_padding) const;

  Tensor sums(const Tensor& x) const;
  // Adds each element to every position of its window.
  Tensor spread(const Tensor& pooled) const;
  // The position within its plane of each window's first largest element.
  Tensor largest_positions(const Tensor& x) const;
};

// Adds each element of a row of `values` to that row of the result, at the
// position in `positions`. All are matrices.
Tensor add_along_rows(const Tensor& values, const Tensor& positions,
                      int64_t length);

}  // namespace optape
