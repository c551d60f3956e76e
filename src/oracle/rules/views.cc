#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "oracle/rules.h"

// A view's strides here are the oracle's own, not the program's. So the few
// operators that depend on memory are traced as `overlay` and `window`.

namespace optape {
namespace {

using View = Tensor (*)(const NodeCall&, const Tensor&);

Tensor reshaped(const NodeCall& call, const Tensor& x) {
  Shape shape = call.integers(call.first_of({"size", "shape"}));
  call.ignore({"stride"});
  if (const auto unknown = std::ranges::find(shape, -1);
      unknown != shape.end()) {
    *unknown = 1;
    *unknown = x.numel() / std::max<int64_t>(element_count(shape), 1);
  }
  return shape == x.shape() ? x : x.reshape(shape);
}

Tensor broadcast(const NodeCall& call, const Tensor& x) {
  call.ignore({"implicit"});
  Shape shape = call.integers("size");
  for (int64_t i = 1; i <= std::min(x.rank(), std::ssize(shape)); ++i) {
    if (shape.end()[-i] == -1) shape.end()[-i] = x.dim(-i);
  }
  return x.expand(shape);
}

Tensor permuted(const NodeCall& call, const Tensor& x) {
  Shape axes = call.integers("dims");
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  if (!std::ranges::is_permutation(axes, axes_between(0, x.rank())))
    throw InvalidCall("{} is no order of {} axes", to_string(axes), x.rank());
  return x.permute(axes);
}

Tensor swapped(const NodeCall& call, const Tensor& x) {
  const int64_t first = normalize_axis(call.integer("dim0", 0), x.rank());
  const int64_t second = normalize_axis(call.integer("dim1", -1), x.rank());
  if (first == second) return x;
  Shape axes = axes_between(0, x.rank());
  std::swap(axes[first], axes[second]);
  return x.permute(axes);
}

Tensor squeezed(const NodeCall& call, const Tensor& x) {
  Shape axes = call.integers("dim", axes_between(0, x.rank()));
  for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  Tensor result = x;
  for (int64_t axis = x.rank(); axis-- > 0;) {
    if (x.dim(axis) == 1 && std::ranges::count(axes, axis) > 0)
      result = result.select(axis, 0);
  }
  return result;
}

Tensor selected(const NodeCall& call, const Tensor& x) {
  const int64_t axis = call.integer("dim");
  const int64_t index = call.integer("index");
  return x.select(axis, index < 0 ? index + x.dim(axis) : index);
}

// `count` elements of an axis, `step` apart.
Tensor every(const Tensor& x, int64_t axis, int64_t count, int64_t step) {
  Shape shape = x.shape();
  Shape strides = x.strides();
  shape[axis] = count;
  strides[axis] *= count > 1 ? step : 1;
  return x.strided(shape, strides);
}

int64_t positive(const NodeCall& call, std::string_view name) {
  const int64_t number = call.integer(name, 1);
  if (number < 1) throw InvalidCall("`{}` is {}", name, number);
  return number;
}

Tensor sliced(const NodeCall& call, const Tensor& x) {
  const int64_t axis = normalize_axis(call.integer("dim", 0), x.rank());
  const int64_t size = x.dim(axis);
  const auto bound = [&](std::string_view name, int64_t otherwise) {
    const int64_t given = call.integer(name, otherwise);
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t start = bound("start", 0);
  const int64_t length = std::max<int64_t>(bound("end", size) - start, 0);
  const int64_t step = positive(call, "step");
  return every(x.narrow(axis, start, length), axis,
               length == 0 ? 0 : (length - 1) / step + 1, step);
}

Tensor diagonal_of(const NodeCall& call, const Tensor& x) {
  const int64_t first = normalize_axis(call.integer("dim1", 0), x.rank());
  const int64_t second = normalize_axis(call.integer("dim2", 1), x.rank());
  if (first == second) throw InvalidCall("a diagonal needs two axes");
  const int64_t offset =
      std::clamp(call.integer("offset", 0), -x.dim(first), x.dim(second));
  const int64_t row = std::max<int64_t>(-offset, 0);
  const int64_t column = std::max<int64_t>(offset, 0);
  const Tensor corner = x.narrow(first, row, x.dim(first) - row)
                            .narrow(second, column, x.dim(second) - column);
  Shape shape;
  Shape strides;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis == first || axis == second) continue;
    shape.push_back(x.dim(axis));
    strides.push_back(x.strides()[axis]);
  }
  shape.push_back(std::min(corner.dim(first), corner.dim(second)));
  strides.push_back(x.strides()[first] + x.strides()[second]);
  return corner.strided(shape, strides);
}

Tensor unfolded(const NodeCall& call, const Tensor& x) {
  if (x.rank() == 0) throw Unsupported("a scalar");
  const int64_t axis = normalize_axis(call.integer("dimension"), x.rank());
  const int64_t size = call.integer("size");
  const int64_t step = positive(call, "step");
  const int64_t spare = x.dim(axis) - x.narrow(axis, 0, size).dim(axis);
  const Tensor starts = every(x, axis, spare / step + 1, step);
  return starts.strided(concatenate(starts.shape(), {size}),
                        concatenate(starts.strides(), {x.strides()[axis]}));
}

Reals pieces(const NodeCall& call) {
  const Tensor x = call.tensor("self");
  const int64_t axis = call.integer("dim", 0);
  Shape sizes = call.integers("split_sizes");
  if (call.has("split_size")) {
    const int64_t size = std::max<int64_t>(call.integer("split_size"), 1);
    sizes.assign(x.dim(axis) / size, size);
    if (x.dim(axis) % size != 0 || sizes.empty())
      sizes.push_back(x.dim(axis) % size);
  }
  Reals parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.emplace_back(x.narrow(axis, start, size));
    start += size;
  }
  return parts;
}

Reals unbound(const NodeCall& call) {
  const Tensor x = call.tensor("self");
  const int64_t axis = call.integer("dim", 0);
  Reals parts;
  for (int64_t i = 0; i < x.dim(axis); ++i)
    parts.emplace_back(x.select(axis, i));
  return parts;
}

// Floats are held in f64, so that writing one rounds nothing.
DType holding_type(const Tensor& x) {
  if (is_complex(x.dtype())) return DType::kC128;
  return is_float(x.dtype()) ? DType::kF64 : x.dtype();
}

// `self` with `src` in the place of one of its views; or the same with zeros
// and a gradient.
Rule scattered(View view) {
  return {
      [view](const NodeCall& call) -> Reals {
        const Tensor part = call.tensor(call.first_of({"src", "grad_output"}));
        const Tensor whole =
            call.has("self")
                ? call.tensor("self").to(holding_type(part)).clone()
                : Tensor::full(holding_type(part), call.integers("input_sizes"),
                               0);
        view(call, whole).copy_from(part);
        return {whole};
      },
      Rule::Kind::kMovement};
}

// A view of flat memory, from [offset, sizes..., strides...].
Tensor window_of(const Tensor& memory, const Value& layout) {
  Shape numbers;
  for_each_leaf(layout, [&](const Value& leaf) {
    const auto* number = leaf.get_if<int64_t>();
    numbers.push_back(number != nullptr ? *number : -1);
  });
  const int64_t rank = (std::ssize(numbers) - 1) / 2;
  if (numbers.size() % 2 == 0 || std::ranges::min(numbers) < 0)
    throw InvalidCall("{} is not a layout", to_string(layout));
  const Shape shape = slice(numbers, 1, 1 + rank);
  const Shape strides = slice(numbers, 1 + rank, 1 + 2 * rank);
  if (element_count(shape) == 0) return memory.strided(shape, strides);
  auto last = static_cast<double>(numbers[0]);
  for (int64_t axis = 0; axis < rank; ++axis)
    last += static_cast<double>(shape[axis] - 1) *
            static_cast<double>(strides[axis]);
  if (last >= static_cast<double>(memory.numel()))
    throw InvalidCall("the layout {} reaches beyond its {} elements",
                      to_string(layout), memory.numel());
  return memory.strided(shape, strides, numbers[0]);
}

// Memory that nothing has written to. A float there is NaN, so that whatever
// depends on it is not judged.
Tensor unwritten(DType dtype, const Shape& shape) {
  const bool is_real = is_float(dtype);
  if (is_complex(dtype)) throw Unsupported("complex numbers");
  return Tensor::full(is_real ? DType::kF64 : dtype, shape, is_real ? NAN : 0);
}

// The flat memory that results from writing each part in turn.
Reals overlay(const NodeCall& call) {
  const Tensors parts = call.tensors("parts");
  const List* layouts = call.value("layouts").get_if<List>();
  if (layouts == nullptr || layouts->size() != parts.size())
    throw InvalidCall("an overlay needs a layout for each part");
  const Tensor memory = unwritten(call.math.storage(), {call.integer("size")});
  for (size_t i = 0; i < parts.size(); ++i)
    window_of(memory, (*layouts)[i]).copy_from(parts[i]);
  return {memory};
}

// Reading a value's bits needs the value as the program stored it.
Reals reinterpreted(const NodeCall& call) {
  const TensorValue& self = call.layout("self");
  const DType dtype = call.dtype("dtype").value_or(self.dtype);
  Shape shape = self.shape;
  if (!shape.empty())
    shape.back() = shape.back() * size_of(self.dtype) / size_of(dtype);
  return {call.math.choice(self.data.to(self.dtype).reinterpret(dtype, shape))};
}

}  // namespace

void add_view_rules(RuleTable& table) {
  const auto add = [&](const std::string& name, View view) {
    table[name] = {[view](const NodeCall& call) -> Reals {
                     return {view(call, call.tensor("self"))};
                   },
                   Rule::Kind::kView};
  };
  for (const char* name : {"alias", "detach", "lift_fresh"})
    add(name, [](const NodeCall&, const Tensor& x) { return x; });
  for (const char* name : {"view", "_unsafe_view", "_reshape_alias"})
    add(name, reshaped);
  add("expand", broadcast);
  add("permute", permuted);
  add("transpose", swapped);
  add("t", swapped);
  add("squeeze", squeezed);
  add("unsqueeze", [](const NodeCall& call, const Tensor& x) {
    return x.unsqueeze(call.integer("dim"));
  });
  add("unfold", unfolded);
  add("optape.window", [](const NodeCall& call, const Tensor& x) {
    return window_of(x.contiguous(), call.value("layout"));
  });
  for (const auto& [name, view] :
       {std::pair<std::string, View>{"slice", sliced},
        {"select", selected},
        {"diagonal", diagonal_of}}) {
    add(name, view);
    table[name + "_scatter"] = table[name + "_backward"] = scattered(view);
  }
  for (const char* name :
       {"split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"})
    table[name] = {pieces, Rule::Kind::kView};
  table["unbind"] = {unbound, Rule::Kind::kView};
  table["optape.overlay"] = {overlay, Rule::Kind::kMovement};
  table["optape.bits"] = {reinterpreted, Rule::Kind::kMovement};
  table["optape.empty"] = {
      [](const NodeCall& call) -> Reals {
        return {unwritten(call.math.storage(), {})
                    .expand(call.has("like") ? call.layout("like").shape
                                             : call.integers("size"))};
      },
      Rule::Kind::kMovement};
}

}  // namespace optape
