#include <algorithm>

#include "core/error.h"
#include "ops/indexing.h"
#include "oracle/rules.h"
#include "oracle/windows.h"

namespace optape {
namespace {

Shape last_sizes(const NodeCall& call, std::string_view name, int64_t axes) {
  const Shape& shape = call.shape(name);
  if (std::ssize(shape) < axes)
    throw InvalidCall("pooling: `{}` has too few axes", name);
  if (element_count(shape) == 0) throw Unsupported("empty tensors");
  return slice(shape, std::ssize(shape) - axes, std::ssize(shape));
}

Shape for_each_axis(const NodeCall& call, std::string_view name, int64_t axes,
                    const Shape& otherwise) {
  Shape numbers = call.integers(name);
  if (numbers.empty()) numbers = otherwise;
  numbers.resize(axes, numbers[0]);
  return numbers;
}

Windows sliding_windows(const NodeCall& call, int64_t axes) {
  const Shape kernel = for_each_axis(call, "kernel_size", axes, {0});
  const Shape stride = for_each_axis(call, "stride", axes, kernel);
  const Shape padding = for_each_axis(call, "padding", axes, {0});
  const Shape dilation = for_each_axis(call, "dilation", axes, {1});
  Windows windows{last_sizes(call, "self", axes), {}};
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t size = windows.input_size[i];
    if (std::min({kernel[i], stride[i], dilation[i], padding[i] + 1}) < 1 ||
        padding[i] > kernel[i] * dilation[i])
      throw InvalidCall("pooling: its sizes contradict each other");
    const int64_t reach = (kernel[i] - 1) * dilation[i] + 1;
    // With ceil_mode a window may overhang, but may not start in the padding.
    const int64_t limit =
        size + padding[i] + (call.flag("ceil_mode") ? stride[i] - 1 : 0);
    std::vector<Span>& spans = windows.spans.emplace_back();
    for (int64_t start = -padding[i];
         start + reach <= limit && (start < size || !call.flag("ceil_mode"));
         start += stride[i]) {
      int64_t begin = start;
      while (begin < 0) begin += dilation[i];
      spans.push_back({begin, std::min(start + reach, size), dilation[i],
                       std::min(reach, size + padding[i] - start)});
    }
  }
  return windows;
}

Windows adaptive_windows(const NodeCall& call, int64_t axes) {
  const Shape output = call.has("grad_output")
                           ? last_sizes(call, "grad_output", axes)
                           : for_each_axis(call, "output_size", axes, {0});
  Windows windows{last_sizes(call, "self", axes), {}};
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t size = windows.input_size[i];
    std::vector<Span>& spans = windows.spans.emplace_back();
    for (int64_t at = 0; at < output[i]; ++at) {
      spans.push_back({at * size / output[i],
                       ((at + 1) * size + output[i] - 1) / output[i]});
    }
  }
  return windows;
}

Real divisor_of(const NodeCall& call, const Windows& windows) {
  const bool counts_padding = call.flag("count_include_pad");
  if (call.has("divisor_override")) return call.real("divisor_override");
  return windows.sizes(counts_padding);
}

Reals average(const NodeCall& call, const Windows& windows) {
  // The CPU's kernel for volumes sums in the tensor's own type.
  const bool stores =
      call.conditions().is_on_cpu() && windows.input_size.size() == 3;
  const Real sums = call.math.linear(
      call.input("self"), {windows.largest(), stores ? windows.largest() : 0},
      [&](const Tensor& x) { return windows.sums(x); });
  return {sums / divisor_of(call, windows)};
}

// How many windows may hold one element. Each adds to a stored gradient.
Terms overlaps_in(const Windows& windows) {
  const int64_t count = element_count(windows.output_size()) *
                            windows.largest() /
                            element_count(windows.input_size) +
                        1;
  return {count, count};
}

Reals average_backward(const NodeCall& call, const Windows& windows) {
  return {call.math.linear(
      (call.input("grad_output") / divisor_of(call, windows)).stored(),
      overlaps_in(windows),
      [&](const Tensor& x) { return windows.spread(x); })};
}

// One row for each plane.
Tensor as_planes(const Tensor& x, const Shape& plane) {
  const int64_t size = std::max<int64_t>(element_count(plane), 1);
  return x.reshape({x.numel() / size, size});
}

Reals maximum(const NodeCall& call, const Windows& windows) {
  const Tensor x = call.tensor("self");
  const Tensor indices = call.math.choice(windows.largest_positions(x)).value;
  const Tensor planes = as_planes(x, windows.input_size);
  const Tensor values =
      take(planes, positions_along(planes.shape(), 1,
                                   as_planes(indices, windows.output_size())));
  return {values.reshape(indices.shape()), indices};
}

Reals maximum_backward(const NodeCall& call, const Windows& windows) {
  const Shape output = windows.output_size();
  return {call.math.linear(
      call.input("grad_output"), overlaps_in(windows), [&](const Tensor& x) {
        return add_along_rows(as_planes(x, output),
                              as_planes(call.tensor("indices"), output),
                              element_count(windows.input_size))
            .reshape(call.shape("self"));
      })};
}

}  // namespace

void add_pooling_rules(RuleTable& table) {
  for (const int64_t axes : {2, 3}) {
    const auto add = [&](const std::string& name, auto windows_of, auto forward,
                         auto backward) {
      table[name] = {[=](const NodeCall& call) {
        return forward(call, windows_of(call, axes));
      }};
      table[name + "_backward"] = {[=](const NodeCall& call) {
        return backward(call, windows_of(call, axes));
      }};
    };
    const std::string pool = fmt::format("_pool{}d", axes);
    add("avg" + pool, sliding_windows, average, average_backward);
    add("_adaptive_avg" + pool, adaptive_windows, average, average_backward);
    add("max" + pool + "_with_indices", sliding_windows, maximum,
        maximum_backward);
    add("adaptive_max" + pool, adaptive_windows, maximum, maximum_backward);
  }
}

}  // namespace optape
