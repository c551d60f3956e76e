#include <algorithm>

#include "bindings/ascend/ascend.h"
#include "core/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/order.h"
#include "ops/rearrange.h"

namespace optape {
namespace {

Tensor corner(Tensor tensor, const Shape& shape) {
  if (std::ssize(shape) != tensor.rank())
    throw InvalidCall("{} and {} differ in rank", to_string(tensor.shape()),
                      to_string(shape));
  for (int64_t axis = 0; axis < tensor.rank(); ++axis)
    tensor = tensor.narrow(axis, 0, shape[axis]);
  return tensor;
}

Tensor padded(const Tensor& x, const Shape& shape) {
  Tensor result = Tensor::full(x.dtype(), shape, 0);
  corner(result, x.shape()).copy_from(x);
  return result;
}

Tensor tiled(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const Shape repeats = call.integers("repeats");
  const Shape own = concatenate(Shape(repeats.size() - x.rank(), 1), x.shape());
  Shape spaced;
  Shape repeated;
  Shape shape;
  for (size_t i = 0; i < own.size(); ++i) {
    spaced.insert(spaced.end(), {1, own[i]});
    repeated.insert(repeated.end(), {repeats[i], own[i]});
    shape.push_back(repeats[i] * own[i]);
  }
  return x.reshape(spaced).expand(repeated).clone().reshape(shape);
}

Tensor converted_layout(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const Shape plain = call.integers("plain");
  const Shape parts = call.integers("parts");
  const Shape order = call.integers("order");
  if (!call.flag("unpacks"))
    return padded(x.reshape(plain), call.integers("whole"))
        .reshape(parts)
        .permute(order)
        .reshape(call.integers("shape"));
  const Tensor whole = Tensor::empty(x.dtype(), call.integers("whole"));
  const Tensor tiles = whole.reshape(parts).permute(order);
  tiles.copy_from(x.reshape(tiles.shape()));
  return corner(whole, plain).reshape(call.integers("shape"));
}

Tensor nonzero_places(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const Shape shape = x.rank() == 0 ? Shape{1} : x.shape();
  Shape places;
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (x.at(i) != 0)
      std::ranges::copy(unravel(i, shape), std::back_inserter(places));
  }
  return Tensor::from_integers(places)
      .reshape({std::ssize(places) / std::ssize(shape), std::ssize(shape)})
      .move_axis(0, call.flag("transposed") ? 1 : 0)
      .reshape(call.integers("shape"))
      .to(call.dtype("dtype").value());
}

Tensor repeated_slices(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const int64_t axis = call.integer("axis");
  const Tensor counts = call.tensor("counts").expand({x.dim(axis)});
  Shape places;
  for (int64_t i = 0; i < counts.numel(); ++i)
    places.insert(places.end(), counts.integer_at(i), i);
  return take_slices(x, axis, Tensor::from_integers(places));
}

Estimates lower_permute(const Lowering& call) {
  const Tensor experts = call.tensor("experts");
  const Tensor tokens = call.tensor("tokens");
  const int64_t count = experts.numel();
  const Tensor order =
      rank_rows(experts.reshape({1, count}),
                {.count = count, .largest_first = false, .stable = true})
          .indices;
  Shape origins(count);
  Shape inverse(count);
  for (int64_t i = 0; i < count; ++i) {
    origins[i] = order.integer_at(i) / (count / tokens.dim(0));
    inverse[order.integer_at(i)] = i;
  }
  return {
      Estimate::exact(take_slices(tokens, 0, Tensor::from_integers(origins))),
      Estimate::exact(Tensor::from_integers(inverse).to(DType::kI32))};
}

using Of = const Lowering&;

auto adder(BindingTable& table) {
  return [&table](const std::string& type, Tensor (*copy)(Of)) {
    table[type] = [copy](Of call) {
      return Estimates{Estimate::exact(copy(call))};
    };
  };
}

void add_copies(BindingTable& table) {
  const auto add = adder(table);
  add("TensorMove", [](Of call) { return call.tensor("x").clone(); });
  add("ZerosLike", [](Of call) {
    return Tensor::full(call.layout("x").dtype, call.layout("x").shape, 0);
  });
  add("OnesLike", [](Of call) {
    return Tensor::full(call.layout("x").dtype, call.layout("x").shape, 1);
  });
  const auto broadcast = [](Of call) {
    return call.tensor("x").expand(call.integers("shape")).clone();
  };
  add("Fill", broadcast);
  add("BroadcastTo", broadcast);
  add("Tile", tiled);
  add("AsStrided", [](Of call) {
    const Shape shape = call.integers("shape");
    const Shape strides = call.integers("strides");
    int64_t last = 0;
    for (size_t i = 0; i < shape.size(); ++i)
      last += (shape[i] - 1) * strides.at(i);
    if (last >= call.tensor("x").numel() ||
        std::ranges::any_of(strides, [](int64_t step) { return step < 0; }))
      throw InvalidCall("strides {} lead outside the source",
                        to_string(strides));
    return call.tensor("x").contiguous().strided(shape, strides).clone();
  });
  add("ConcatD", [](Of call) {
    return concatenate_tensors(call.tensors("parts"), call.integer("axis"),
                               call.tensors("parts").at(0).dtype());
  });
  add("Pack", [](Of call) {
    std::vector<Tensor> parts = call.tensors("parts");
    for (Tensor& part : parts) part = part.unsqueeze(call.integer("axis"));
    return concatenate_tensors(parts, call.integer("axis"),
                               parts.at(0).dtype());
  });
  add("TransData", converted_layout);
  add("Transpose", [](Of call) {
    return call.tensor("x").permute(call.integers("permutation")).clone();
  });
  add("Slice", [](Of call) {
    return corner(call.tensor("x"), call.integers("shape")).clone();
  });
  add("PadV3",
      [](Of call) { return padded(call.tensor("x"), call.integers("shape")); });
}

void add_indexing(BindingTable& table) {
  const auto add = adder(table);
  add("GatherV2", [](Of call) {
    return take_slices(call.tensor("x"), call.integer("axis"),
                       call.tensor("indices"));
  });
  add("Index", [](Of call) {
    const std::vector<Tensor> indices = call.tensors("indices");
    const Tensor x = call.tensor("x");
    return indices.size() == 1
               ? take_slices(x, call.integer("axis"), indices[0])
               : take(x, positions_of(x.shape(), indices));
  });
  add("GatherElements", [](Of call) {
    const Tensor x = call.tensor("x");
    return take(x, positions_along(x.shape(), call.integer("axis"),
                                   call.tensor("indices")));
  });
  add("ScatterElementsV2", [](Of call) {
    const Tensor x = call.tensor("x");
    return put(x,
               positions_along(x.shape(), call.integer("axis"),
                               call.tensor("indices")),
               call.tensor("values"), {});
  });
  add("IndexFill", [](Of call) {
    const Tensor x = call.tensor("x");
    return put(x,
               positions_of_slices(x.shape(), call.integer("axis"),
                                   call.tensor("indices")),
               call.tensor("values"), {});
  });
  add("IndexPutV2", [](Of call) {
    const Tensor x = call.tensor("x");
    return put(x, positions_of(x.shape(), call.tensors("indices")),
               call.tensor("values"), {});
  });
  add("RepeatInterleave", repeated_slices);
  add("NonZero", nonzero_places);
}

}  // namespace

void add_ascend_movement(BindingTable& table) {
  add_copies(table);
  add_indexing(table);
  table["Cast"] = [](const Lowering& call) -> Estimates {
    return {cast(Estimate::exact(call.tensor("x").clone()),
                 call.dtype("dtype").value())};
  };
  const auto choose = [](const Lowering& call) -> Estimates {
    const DType dtype = call.tensor("y").dtype();
    return {elementwise(
        call.evaluator(), "where",
        {exact(call, "condition"), Estimate::exact(call.tensor("x").to(dtype)),
         exact(call, "y")},
        dtype)};
  };
  table["SelectV2"] = table["MaskedFill"] = choose;
  table["ClipByValueV2"] = [](const Lowering& call) -> Estimates {
    const DType dtype = call.tensor("x").dtype();
    const Estimate raised =
        elementwise(call.evaluator(), "maximum",
                    {exact(call, "x"), exact(call, "low")}, dtype);
    return {elementwise(call.evaluator(), "minimum",
                        {raised, exact(call, "high")}, dtype)};
  };
  table["ScatterNdUpdate"] = [](const Lowering& call) -> Estimates {
    const Tensor x = call.tensor("x");
    const Tensor indices = call.tensor("indices");
    std::vector<Tensor> coordinates(indices.dim(-1));
    for (int64_t i = 0; i < indices.dim(-1); ++i)
      coordinates[i] = indices.select(-1, i);
    return {put_rows(
        x, positions_of(slice(x.shape(), 0, indices.dim(-1)), coordinates),
        exact(call, "values"))};
  };
  table["ReshapeAndCacheNdKernel"] = [](const Lowering& call) -> Estimates {
    return {put_rows(call.tensor("k_cache"), call.tensor("slots"),
                     exact(call, "k")),
            put_rows(call.tensor("v_cache"), call.tensor("slots"),
                     exact(call, "v"))};
  };
  table["ScatterPaKvCache"] = table["ReshapeAndCacheNdKernel"];
  table["Range"] = [](const Lowering& call) -> Estimates {
    return {cast(Estimate::exact(counting(call.integer("count"))),
                 call.dtype("dtype").value())};
  };
  table["MoeTokenPermute"] = lower_permute;
}

}  // namespace optape
