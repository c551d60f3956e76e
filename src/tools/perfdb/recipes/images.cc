// Convolutions and pooling. Images in NC1HWC0 and filters in FRACTAL_Z are
// given as NCHW, with the channels that only pad a tile taken as real ones.

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

Shape image_of(Recipe& row, const RowSlot& slot) {
  const Shape& own = slot.shape;
  if (slot.format.starts_with("NC1HWC0") && own.size() == 5)
    return {own[0], own[1] * own[4], own[2], own[3]};
  if (own.size() != 4 ||
      !contains({"NCHW", "ND", "FORMAT_ND", ""}, slot.format))
    throw Unsupported("images {} in {}", to_string(own), slot.format);
  if (element_count(own) == 0) row.fail_to_fit("window");
  return own;
}

Shape image_input(Recipe& row, size_t input) {
  row.dtype(input);
  return image_of(row, row.row().inputs[input]);
}

Shape image_output(Recipe& row) {
  const DType dtype = row.output_dtype();
  Shape shape = image_of(row, row.row().outputs[0]);
  if (row.row().outputs[0].shape != shape)
    row.note("tiled formats are unpacked to NCHW, and not timed so");
  row.set_output(0, shape, dtype);
  return shape;
}

int64_t side_of_square(int64_t taps) {
  const auto side = static_cast<int64_t>(std::llround(std::sqrt(taps)));
  if (side < 1 || side * side != taps)
    throw Unsupported("a window of {} elements", taps);
  return side;
}

// The filter between images `x` and `y`, as [filters, channels, height, width].
Shape filter_of(const RowSlot& slot, const Shape& x, const Shape& y) {
  const Shape& own = slot.shape;
  if (own.size() == 4 && slot.format != "FRACTAL_Z" && own[0] == y[1] &&
      own[1] == x[1])
    return own;
  if (own.size() != 4 || slot.format != "FRACTAL_Z" || x[1] == 0 ||
      own[0] * own[3] % x[1] != 0)
    throw Unsupported("groups, or a filter {} in {}", to_string(own),
                      slot.format);
  const int64_t side = side_of_square(own[0] * own[3] / x[1]);
  return {y[1], x[1], side, side};
}

struct Sliding {
  Shape stride;
  Shape padding;
};

// On each axis, the smallest stride and then the least padding that fit.
Sliding assume_sliding(Recipe& row, const Shape& x, const Shape& y,
                       const Shape& window) {
  Sliding sliding;
  for (const size_t axis : {2, 3}) {
    const int64_t taps = window[axis - 2];
    for (int64_t tried = 0; sliding.stride.size() < axis - 1; ++tried) {
      const int64_t stride = tried / (taps / 2 + 1) + 1;
      const int64_t padding = tried % (taps / 2 + 1);
      const int64_t reach = x[axis] + 2 * padding - taps;
      if (stride > std::min<int64_t>(x[axis], 4096) || x[0] != y[0])
        row.fail_to_fit("stride");
      if (reach < 0 || reach / stride + 1 != y[axis]) continue;
      sliding.stride.push_back(stride);
      sliding.padding.push_back(padding);
    }
  }
  row.assume("stride", list_of(sliding.stride));
  row.assume("padding", list_of(sliding.padding));
  return sliding;
}

void add_geometry(Recipe& row, const Shape& x, const Shape& y,
                  const Shape& filter) {
  assume_sliding(row, x, y, slice(filter, 2, 4));
  row.add_dtype(row.output_dtype());
  row.operations = 2 * static_cast<double>(element_count(y)) *
                   static_cast<double>(element_count(slice(filter, 1, 4)));
}

void convolve(Recipe& row) {
  const Shape x = image_input(row, 0);
  const Shape y = image_output(row);
  const DType dtype = row.dtype(1);
  const Shape filter = filter_of(row.row().inputs[1], x, y);
  row.add("x", row.random(x, row.dtype(0)));
  row.add("filter", row.random(filter, dtype));
  if (row.has(2)) row.add("bias", row.random({y[1]}, row.dtype(2)));
  add_geometry(row, x, y, filter);
}

// In both gradients a list of sizes is a slot of its own, unless the name ends
// in D.
void input_gradient(Recipe& row) {
  const size_t first = row.has(2) ? 1 : 0;
  const Shape y = image_input(row, first + 1);
  const Shape x = image_output(row);
  const Shape filter = filter_of(row.row().inputs[first], x, y);
  row.add("gradient", row.random(y, row.dtype(first + 1)));
  row.add("filter", row.random(filter, row.dtype(first)));
  row.add("shape", list_of(x));
  add_geometry(row, x, y, filter);
}

void filter_gradient(Recipe& row) {
  const size_t last = row.has(2) ? 2 : 1;
  const Shape x = image_input(row, 0);
  const Shape y = image_input(row, last);
  const DType dtype = row.output_dtype();
  const Shape filter = filter_of(row.row().outputs[0], x, y);
  row.set_output(0, filter, dtype);
  row.add("x", row.random(x, row.dtype(0)));
  row.add("gradient", row.random(y, row.dtype(last)));
  row.add("shape", list_of(filter));
  add_geometry(row, x, y, filter);
}

// The kernels keep their choices in a mask of bits, with a plane for each
// element of the window.
int64_t window_of(const std::vector<RowSlot>& slots, size_t mask) {
  if (mask >= slots.size() || slots[mask].shape.size() < 4)
    throw InvalidCall("it lacks the mask, which shows the size of the window");
  return side_of_square(slots[mask].shape[2]);
}

void max_pool(Recipe& row) {
  const Shape x = image_input(row, 0);
  const int64_t side = window_of(row.row().outputs, 1);
  assume_sliding(row, x, image_output(row), {side, side});
  row.add("x", row.random(x, row.dtype(0)));
  row.add("window", {side});
  row.set_output(1, {}, DType::kU8);
  row.note("the mask, whose layout is not public, is not written");
}

void max_pool_gradient(Recipe& row) {
  const Shape y = image_input(row, 1);
  const Shape x = image_output(row);
  const int64_t side = window_of(row.row().inputs, 2);
  const Sliding sliding = assume_sliding(row, x, y, {side, side});
  row.add("gradient", row.random(y, row.dtype(1)));
  row.add("indices", row.made(y, DType::kI64, [=](Generator& random) {
    const auto within_window = [&](size_t axis, int64_t at) {
      return std::clamp<int64_t>(at * sliding.stride[axis] -
                                     sliding.padding[axis] + random.below(side),
                                 0, x[axis + 2] - 1);
    };
    Shape places(element_count(y));
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      places[i] = within_window(0, i / y[3] % y[2]) * x[3];
      places[i] += within_window(1, i % y[3]);
    }
    return Tensor::from_integers(places);
  }));
  row.add("shape", list_of(x));
  row.note("indices stand for the mask, whose layout is not public");
}

}  // namespace

void add_image_recipes(RecipeTable& table) {
  table["Conv2D"] = convolve;
  table["Conv2DBackpropInput"] = input_gradient;
  table["Conv2DBackpropFilter"] = filter_gradient;
  table["MaxPoolWithArgmaxV1"] = max_pool;
  table["MaxPoolGradWithArgmaxV1"] = max_pool_gradient;
}

}  // namespace optape
