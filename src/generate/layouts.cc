#include "generate/layouts.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace optape {
namespace {

// `order` lists the axes from the outermost in memory to the innermost.
Shape strides_in_order(const Shape& shape, const Shape& order, int64_t step,
                       int64_t padding) {
  Shape strides(shape.size());
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = step;
    step = step * std::max<int64_t>(shape[order[i]], 1) +
           std::exchange(padding, 0);
  }
  return strides;
}

}  // namespace

Words layouts_for_rank(int64_t rank) {
  if (rank == 0) return {};
  Words layouts = {"contiguous", "strided", "offset", "expanded", "scalar"};
  if (rank >= 2) append(layouts, {"transposed", "sliced"});
  if (rank >= 3) layouts.emplace_back("permuted");
  if (rank >= 4) layouts.emplace_back("channels-last");
  return layouts;
}

void lay_out(TensorValue& tensor, const std::string& layout) {
  const Shape& shape = tensor.shape;
  const int64_t rank = std::ssize(shape);
  if (!contains(layouts_for_rank(rank), layout))
    throw InvalidCall("a tensor of rank {} has no layout '{}'", rank, layout);
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (layout == "transposed") std::swap(order[rank - 1], order[rank - 2]);
  if (layout == "permuted") std::swap(order[rank - 2], order[rank - 3]);
  if (layout == "channels-last")
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  if (layout == "offset") {
    tensor.offset = 1;
    return;
  }
  tensor.strides = strides_in_order(shape, order, layout == "strided" ? 2 : 1,
                                    layout == "sliced" ? 16 : 0);
  if (layout == "expanded") tensor.strides[0] = 0;
  if (layout == "scalar") std::ranges::fill(tensor.strides, 0);
}

}  // namespace optape
