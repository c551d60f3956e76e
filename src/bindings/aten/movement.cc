#include <algorithm>

#include "bindings/aten/aten.h"
#include "bindings/aten/promotion.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"

namespace optape {
namespace {

Estimates exact(const Tensor& tensor) { return {Estimate::exact(tensor)}; }

Estimates lower_to_copy(const Lowering& call) {
  const Tensor self = call.tensor("self");
  return {
      cast(Estimate::exact(self), call.dtype("dtype").value_or(self.dtype()))};
}

Estimates lower_copy(const Lowering& call) {
  const TensorValue& self = call.layout("self");
  Tensor source = call.tensor("src");
  while (source.rank() > std::ssize(self.shape) && source.dim(0) == 1) {
    source = source.select(0, 0);
  }
  return {cast(Estimate::exact(source.expand(self.shape)), self.dtype)};
}

Estimates lower_item(const Lowering& call) {
  const Tensor self = call.tensor("self").reshape({});
  if (is_complex(self.dtype())) return exact(self.to(DType::kC128));
  if (self.dtype() == DType::kBool) return exact(self);
  return exact(self.to(is_float(self.dtype()) ? DType::kF64 : DType::kI64));
}

Estimates join_tensors(const Lowering& call, bool adds_axis) {
  std::vector<Tensor> parts = call.tensors("tensors");
  const int64_t axis = call.integer("dim", 0);
  DType dtype = DType::kBool;
  for (Tensor& part : parts) {
    if (!part.defined()) throw InvalidCall("cat: a tensor is None");
    dtype = promote_types(dtype, part.dtype());
    if (adds_axis) part = part.unsqueeze(axis);
  }
  // cat passes over tensors of shape [0], whatever the rank of the others.
  std::erase_if(parts, [](const Tensor& t) { return t.shape() == Shape{0}; });
  if (parts.empty()) return exact(Tensor::empty(dtype, {0}));
  for (Tensor& part : parts) part = converted(part, dtype);
  return exact(concatenate_tensors(parts, axis, dtype));
}

Estimates lower_embedding(const Lowering& call) {
  call.ignore({"padding_idx", "scale_grad_by_freq", "sparse"});
  const Tensor weight = call.tensor("weight");
  return exact(take(
      weight, positions_of_slices(weight.shape(), 0, call.tensor("indices"))));
}

Tensor slice_positions(const Lowering& call, const Tensor& self) {
  const Tensor index = call.tensor("index");
  return positions_of_slices(self.shape(), call.integer("dim"),
                             index.reshape({index.numel()}));
}

Estimates lower_index_select(const Lowering& call) {
  const Tensor self = call.tensor("self");
  const Tensor result = take(self, slice_positions(call, self));
  return exact(self.rank() == 0 ? result.reshape({}) : result);
}

Estimates lower_gather(const Lowering& call) {
  call.ignore({"sparse_grad"});
  const Tensor self = call.tensor("self");
  const Tensor index = call.tensor("index");
  return exact(
      take(self, positions_along(self.shape(), call.integer("dim"), index))
          .reshape(index.shape()));
}

Estimates lower_index(const Lowering& call) {
  const Tensor self = call.tensor("self");
  return exact(take(self, positions_of(self.shape(), call.tensors("indices"))));
}

Tensor flat_positions(const Lowering& call, const Tensor& self) {
  return positions_of_slices({self.numel()}, 0, call.tensor("index"));
}

Estimates write(const Lowering& call, const Tensor& positions, Tensor values,
                bool accumulates, double scale = 1) {
  const Tensor self = call.tensor("self");
  if (positions.numel() == 0) return exact(self);
  while (values.rank() > positions.rank() && values.dim(0) == 1) {
    values = values.select(0, 0);
  }
  values = converted(values, self.dtype());
  if (accumulates) {
    return {add_at(call.evaluator(), self, positions, values, scale)};
  }
  return exact(put(self, positions, values, call.judged(0)));
}

Estimates lower_index_put(const Lowering& call) {
  call.ignore({"unsafe"});
  return write(
      call, positions_of(call.tensor("self").shape(), call.tensors("indices")),
      call.tensor("values"), call.flag("accumulate"));
}

Estimates lower_put(const Lowering& call) {
  const Tensor positions = flat_positions(call, call.tensor("self"));
  return write(call, positions,
               call.tensor("source").reshape(positions.shape()),
               call.flag("accumulate"));
}

Binding slice_write(std::string_view values, bool accumulates) {
  return [=](const Lowering& call) {
    return write(call, slice_positions(call, call.tensor("self")),
                 call.tensor(values), accumulates, call.real("alpha", 1));
  };
}

Binding scatter(bool accumulates) {
  return [=](const Lowering& call) {
    const Tensor index = call.tensor("index");
    Tensor values = call.tensor(call.has("src") ? "src" : "value");
    for (int64_t axis = 0; axis < values.rank() && index.numel() > 0; ++axis) {
      values = values.narrow(axis, 0, index.dim(axis));
    }
    return write(call,
                 positions_along(call.tensor("self").shape(),
                                 call.integer("dim"), index),
                 values, accumulates);
  };
}

// Reorders one axis so that place i holds element source(i).
template <typename Source>
Tensor rearranged(const Tensor& tensor, int64_t axis, int64_t size,
                  Source source) {
  // An empty tensor may have an axis that is far too long to walk.
  if (tensor.numel() == 0) {
    Shape shape = tensor.shape();
    shape[normalize_axis(axis, tensor.rank())] = size;
    return Tensor::empty(tensor.dtype(), shape);
  }
  Shape order(size);
  for (int64_t i = 0; i < size; ++i) order[i] = source(i);
  return take(tensor, positions_of_slices(tensor.shape(), axis,
                                          Tensor::from_integers(order)));
}

Estimates lower_flip(const Lowering& call) {
  Tensor result = call.tensor("self");
  for (const int64_t axis : call.integers("dims")) {
    const int64_t size = result.dim(axis);
    result = rearranged(result, axis, size, [&](int64_t i) {
               return size - 1 - i;
             }).reshape(result.shape());
  }
  return exact(result);
}

Estimates lower_roll(const Lowering& call) {
  const Tensor self = call.tensor("self");
  const Shape shifts = call.integers("shifts");
  Shape axes = call.integers("dims");
  Tensor result =
      axes.empty() || self.rank() == 0 ? self.reshape({self.numel()}) : self;
  axes.resize(shifts.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = result.dim(axes[i]);
    result = rearranged(result, axes[i], size, [&](int64_t place) {
      return (place - shifts[i] % size) % size;
    });
  }
  return exact(result.reshape(self.shape()));
}

Estimates lower_repeat(const Lowering& call) {
  Tensor result = call.tensor("self");
  const Shape repeats = call.integers("repeats");
  while (result.rank() < std::ssize(repeats)) result = result.unsqueeze(0);
  for (int64_t axis = 0; axis < std::ssize(repeats); ++axis) {
    const int64_t size = result.dim(axis);
    result = rearranged(result, axis, element_count({size, repeats[axis]}),
                        [&](int64_t i) { return i % size; });
  }
  return exact(result);
}

Binding triangle(std::string_view keeps) {
  return [keeps](const Lowering& call) -> Estimates {
    const Tensor self = call.tensor("self");
    const int64_t diagonal = call.integer("diagonal", 0);
    if (self.numel() == 0) return exact(self);
    const Tensor edge = counting(self.dim(-2), diagonal);
    const Estimate mask = elementwise(call.evaluator(), keeps,
                                      {Estimate::exact(counting(self.dim(-1))),
                                       Estimate::exact(edge.unsqueeze(1))},
                                      DType::kBool);
    const Estimate zero = Estimate::exact(Tensor::integer_scalar(0));
    return {elementwise(call.evaluator(), "where",
                        {mask, Estimate::exact(self), zero}, self.dtype())};
  };
}

Estimates lower_constant_pad(const Lowering& call) {
  Tensor kept = call.tensor("self");
  const Shape pad = call.integers("pad");
  Shape shape = kept.shape();
  if (pad.size() > 2 * shape.size() ||
      std::ranges::any_of(pad, [](int64_t n) { return n < 0; })) {
    throw Unsupported("pad={}", to_string(pad));
  }
  for (size_t i = 0; i < pad.size(); ++i)
    shape[shape.size() - 1 - i / 2] += pad[i];
  const Tensor result =
      converted(call.tensor("value"), kept.dtype()).expand(shape).clone();
  Tensor inside = result;
  for (int64_t i = 0; i < std::ssize(pad) / 2; ++i) {
    inside = inside.narrow(-1 - i, pad[2 * i], kept.dim(-1 - i));
  }
  inside.copy_from(kept);
  return exact(result);
}

}  // namespace

void add_aten_movement(BindingTable& table) {
  table["_to_copy"] = table["clone"] = table["lift_fresh_copy"] = lower_to_copy;
  table["copy"] = lower_copy;
  table["_local_scalar_dense"] = lower_item;
  table["cat"] = [](const Lowering& call) { return join_tensors(call, false); };
  table["stack"] = [](const Lowering& call) {
    return join_tensors(call, true);
  };
  table["flip"] = lower_flip;
  table["roll"] = lower_roll;
  table["repeat"] = lower_repeat;
  table["tril"] = triangle("le");
  table["triu"] = triangle("ge");
  table["constant_pad_nd"] = lower_constant_pad;

  table["embedding"] = lower_embedding;
  table["index_select"] = lower_index_select;
  table["gather"] = lower_gather;
  table["index"] = table["_unsafe_index"] = lower_index;
  table["take"] = [](const Lowering& call) {
    const Tensor self = call.tensor("self");
    return exact(take(self, flat_positions(call, self)));
  };

  table["index_put"] = table["_index_put_impl"] = lower_index_put;
  table["put"] = lower_put;
  table["index_copy"] = slice_write("source", false);
  table["index_add"] = slice_write("source", true);
  table["index_fill"] = slice_write("value", false);
  table["scatter"] = scatter(false);
  table["scatter_add"] = scatter(true);
}

}  // namespace optape
