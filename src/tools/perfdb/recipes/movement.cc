#include <algorithm>
#include <numeric>

#include "core/error.h"
#include "tools/perfdb/recipes/recipe.h"

namespace optape {
namespace {

using Fill = Recipe::Fill;

// The first axis below `end` that fits.
int64_t assume_axis(Recipe& row, int64_t end,
                    const std::function<bool(int64_t)>& fits) {
  const std::optional<Value> given = row.override_of("axis", {int64_t{0}});
  for (int64_t axis = 0; axis < end; ++axis) {
    if (!fits(axis) ||
        (given && (*given->get_if<int64_t>() + end) % end != axis))
      continue;
    row.note(fmt::format("axis={}", axis));
    row.add("axis", {axis});
    return axis;
  }
  row.fail_to_fit("axis");
}

Shape with_axis_as(const Shape& shape, int64_t axis, const Shape& replacement) {
  return concatenate(concatenate(slice(shape, 0, axis), replacement),
                     slice(shape, axis + 1, std::ssize(shape)));
}

void to_shape(Recipe& row) {
  row.input("x", 0);
  row.add("shape", list_of(row.output_shape()));
}

void tile(Recipe& row) {
  const Shape x = row.shape(0);
  Shape repeats = row.output_shape();
  if (repeats.size() < x.size() || element_count(x) == 0)
    row.fail_to_fit("repetition");
  for (size_t i = 1; i <= x.size(); ++i)
    repeats[repeats.size() - i] /= x[x.size() - i];
  row.input("x", 0);
  row.add("repeats", list_of(repeats));
}

void as_strided(Recipe& row) {
  to_shape(row);
  const Shape shape = row.output_shape();
  Shape strides = row_major_strides(shape);
  const int64_t stored = element_count(row.shape(0));
  // The first axis spans the source; where that is too small, the outer ones
  // repeat.
  for (size_t axis = 0;
       axis < shape.size() && strides[axis] * shape[axis] > stored; ++axis)
    strides[axis] = 0;
  if (!shape.empty() && strides[0] > 0 && shape[0] > 0)
    strides[0] = stored / shape[0];
  row.note("strides=" + to_string(strides));
  row.add("strides", list_of(strides));
}

std::vector<Shape> add_parts(Recipe& row) {
  List parts;
  std::vector<Shape> shapes;
  for (size_t i = 0;
       i < row.row().inputs.size() && !row.row().inputs[i].type.empty(); ++i) {
    parts.push_back(row.random(i));
    shapes.push_back(row.shape(i));
  }
  row.add("parts", {parts});
  return shapes;
}

void concatenation(Recipe& row) {
  const Shape out = row.output_shape();
  const std::vector<Shape> parts = add_parts(row);
  assume_axis(row, std::ssize(out), [&](int64_t axis) {
    return std::ranges::all_of(parts, [&](const Shape& part) {
      return part.size() == out.size() &&
             with_axis_as(part, axis, {out[axis]}) == out;
    });
  });
}

void pack(Recipe& row) {
  const Shape out = row.output_shape();
  const int64_t count = std::ssize(add_parts(row));
  assume_axis(row, std::ssize(out), [&](int64_t axis) {
    return out[axis] == count && with_axis_as(out, axis, {}) == row.shape(0);
  });
}

// How a format stores a tensor: padded to `whole`, with its axes cut into
// `parts`, and those in this `order`.
struct Tiling {
  Shape plain;
  Shape whole;
  Shape parts;
  Shape order;
};

std::optional<Tiling> tiling_of(const RowSlot& tiled, const Shape& plain) {
  const Shape& tiles = tiled.shape;
  if (tiled.is_tiled()) {
    const Shape tile = slice(tiles, -4, std::ssize(tiles));
    const int64_t batch = element_count(slice(tiles, 0, -4));
    return Tiling{
        {batch,
         element_count(plain) / std::max<int64_t>(batch * plain.back(), 1),
         plain.back()},
        {batch, tile[1] * tile[2], tile[0] * tile[3]},
        {batch, tile[1], tile[2], tile[0], tile[3]},
        {0, 3, 1, 2, 4}};
  }
  if (plain.size() != 4) return std::nullopt;
  const int64_t area = std::max<int64_t>(plain[2] * plain[3], 1);
  const Shape flat = {plain[0], plain[1], area};
  if (tiled.format.starts_with("NC1HWC0") && tiles.size() == 5)
    return Tiling{flat,
                  {tiles[0], tiles[1] * tiles[4], area},
                  {tiles[0], tiles[1], tiles[4], area},
                  {0, 1, 3, 2}};
  // FRACTAL_Z is [channel blocks * taps, filter blocks, filters, channels].
  if (tiled.format == "FRACTAL_Z" && tiles.size() == 4 && tiles[0] % area == 0)
    return Tiling{flat,
                  {tiles[1] * tiles[2], tiles[0] / area * tiles[3], area},
                  {tiles[1], tiles[2], tiles[0] / area, tiles[3], area},
                  {2, 4, 0, 1, 3}};
  return std::nullopt;
}

void convert_layout(Recipe& row) {
  row.keeps_tiles = true;
  to_shape(row);
  const RowSlot& from = row.row().inputs[0];
  const RowSlot& to = row.row().outputs[0];
  const auto is_plain = [](const RowSlot& slot) {
    return !slot.shape.empty() &&
           contains({"ND", "FORMAT_ND", "NCL", "NCHW", ""}, slot.format);
  };
  const std::optional<Tiling> tiling =
      is_plain(from) ? tiling_of(to, from.shape)
      : is_plain(to) ? tiling_of(from, to.shape)
                     : std::nullopt;
  if (!tiling)
    throw Unsupported("a conversion from {} to {}", from.format, to.format);
  row.add("unpacks", {is_plain(to)});
  row.add("plain", list_of(tiling->plain));
  row.add("whole", list_of(tiling->whole));
  row.add("parts", list_of(tiling->parts));
  row.add("order", list_of(tiling->order));
}

// The row has as many elements set as its output has places.
void nonzero(Recipe& row) {
  const Shape x = row.shape(0);
  const Shape out = row.output_shape();
  const int64_t rank = std::max<int64_t>(std::ssize(x), 1);
  const int64_t count = element_count(out) / rank;
  if (count * rank != element_count(out) || count > element_count(x))
    row.fail_to_fit("list of places");
  row.add("x", row.made(x, row.dtype(0), [=](Generator& random) {
    Shape flags(element_count(x));
    for (const int64_t place : random_indices(random, count, std::ssize(flags)))
      flags[place] = 1;
    return Tensor::from_integers(flags);
  }));
  row.assume("transposed", {out.size() == 2 && out[1] != rank});
  row.add("shape", list_of(out));
  row.add_dtype(row.output_dtype());
}

// The slots of the keys, the values, their caches and the places.
void write_cache(Recipe& row, const std::array<size_t, 5>& slots) {
  for (const size_t i : {0, 1, 2, 3})
    row.add(Words{"k", "v", "k_cache", "v_cache"}[i],
            row.random(row.shape(slots.at(i), i < 2 ? 3 : 4),
                       row.dtype(slots.at(i))));
  const Shape cache = row.shape(slots[2]);
  if (slice(cache, 2, 4) != slice(row.shape(slots[0]), 1, 3) || row.has(5))
    throw Unsupported("a cache that is tiled or compressed");
  row.add("slots", row.indices(row.shape(slots[4], 1), row.dtype(slots[4]),
                               cache[0] * cache[1]));
  row.writes("k_cache");
  row.writes("v_cache");
}

void transpose(Recipe& row) {
  const Shape x = row.shape(0);
  const Shape out = row.output_shape();
  if (!std::ranges::is_permutation(x, out) || x.size() > 9)
    row.fail_to_fit("permutation");
  Shape order(x.size());
  std::iota(order.begin(), order.end(), 0);
  // The identity comes last, since nobody runs a kernel for it.
  while (std::ranges::next_permutation(order).found &&
         !std::ranges::equal(order, out, {},
                             [&](int64_t axis) { return x[axis]; })) {
  }
  row.input("x", 0);
  row.assume("permutation", list_of(order));
}

Value slice_indices(Recipe& row, size_t input) {
  const Shape x = row.shape(0);
  const int64_t axis = assume_axis(row, std::ssize(x), [&](int64_t one) {
    return with_axis_as(x, one, row.shape(input)) == row.output_shape();
  });
  row.input("x", 0);
  return row.indices(row.shape(input), row.dtype(input), x[axis]);
}

// The coordinates, on one of the leading axes, of places that are distinct.
Value coordinates(Recipe& row, size_t first, size_t input, size_t count) {
  const Shape leading = slice(row.shape(0), 0, static_cast<int64_t>(count));
  if (row.shape(0).size() < count)
    throw InvalidCall("it has more indices than axes");
  if (row.dtype(input) == DType::kBool) throw Unsupported("a mask as an index");
  const Shape shape = row.shape(input);
  return row.made(shape, row.dtype(input),
                  [=, seed = row.row().seed](Generator&) {
                    Generator shared{seed};
                    Shape places = random_indices(shared, element_count(shape),
                                                  element_count(leading));
                    for (int64_t& place : places)
                      place = unravel(place, leading)[input - first];
                    return Tensor::from_integers(places);
                  });
}

void add_leading_indices(Recipe& row, size_t first) {
  size_t end = first + 1;
  while (row.has(end)) ++end;
  List indices;
  for (size_t i = first; i < end; ++i)
    indices.push_back(coordinates(row, first, i, end - first));
  row.input("x", 0);
  row.add("indices", {indices});
  row.note("the indices are of the leading axes");
}

// Indices along one axis that are distinct within each line.
void elements(Recipe& row) {
  const Shape x = row.shape(0);
  const Shape shape = row.shape(1, std::ssize(x));
  const auto fits = [&](int64_t axis) {
    return std::ranges::equal(with_axis_as(shape, axis, {}),
                              with_axis_as(x, axis, {}), std::less_equal());
  };
  int64_t best = std::ssize(x) - 1;
  for (int64_t axis = 0; axis < std::ssize(x); ++axis) {
    if (fits(axis) && shape[axis] != x[axis]) best = axis;
  }
  const int64_t axis = assume_axis(row, std::ssize(x), [&](int64_t one) {
    return one == best && fits(one);
  });
  row.input("x", 0);
  row.add("indices", row.made(shape, row.dtype(1), [=](Generator& random) {
    const Shape lines = with_axis_as(shape, axis, {});
    Shape all;
    for (int64_t line = 0; line < element_count(lines); ++line)
      std::ranges::copy(random_indices(random, shape[axis], x[axis]),
                        std::back_inserter(all));
    return Tensor::from_integers(all)
        .reshape(concatenate(lines, {shape[axis]}))
        .move_axis(-1, axis);
  }));
}

void scatter_rows(Recipe& row) {
  const Shape x = row.shape(0);
  const Shape shape = row.shape(1);
  if (shape.empty() || shape.back() < 1 || shape.back() > std::ssize(x) ||
      row.shape(2) != concatenate(slice(shape, 0, -1),
                                  slice(x, shape.back(), std::ssize(x))))
    throw InvalidCall("its updates {} are not slices of {} at indices {}",
                      to_string(row.shape(2)), to_string(x), to_string(shape));
  row.input("x", 0);
  row.writes("x");
  row.add("indices", row.made(shape, row.dtype(1), [=](Generator& random) {
    const Shape leading = slice(x, 0, shape.back());
    Shape all;
    for (const int64_t place :
         random_indices(random, element_count(slice(shape, 0, -1)),
                        element_count(leading)))
      std::ranges::copy(unravel(place, leading), std::back_inserter(all));
    return Tensor::from_integers(all);
  }));
  row.input("values", 2);
}

void repeat_slices(Recipe& row) {
  const Shape x = row.shape(0);
  const Shape out = row.output_shape();
  const int64_t count = element_count(row.shape(1));
  const int64_t axis = assume_axis(
      row, x.size() == out.size() ? std::ssize(x) : 0, [&](int64_t one) {
        return with_axis_as(x, one, {out[one]}) == out && x[one] > 0 &&
               (count == 1 || count == x[one]);
      });
  row.input("x", 0);
  row.add("counts", row.made({count}, row.dtype(1), [=](Generator&) {
    return Tensor::from_integers(count == 1 ? Shape{out[axis] / x[axis]}
                                            : even_split(out[axis], count));
  }));
  row.note("the counts are as even as they can be");
}

void add_choices(RecipeTable& table) {
  table["SelectV2"] = [](Recipe& row) {
    row.input("condition", 0);
    row.input("x", 1);
    row.input("y", 2);
  };
  table["MaskedFill"] = [](Recipe& row) {
    row.input("condition", 1);
    row.input("x", 2);
    row.input("y", 0);
    row.writes("y");
  };
  table["ClipByValueV2"] = [](Recipe& row) {
    row.input("x", 0);
    const double reach = is_float(row.dtype(0)) ? 1 : 64;
    for (const size_t i : {1, 2}) {
      const double bound = i == 2                      ? reach
                           : is_unsigned(row.dtype(0)) ? 8
                                                       : -reach;
      row.add(i == 1 ? "low" : "high",
              row.made(row.shape(i), row.dtype(0),
                       [=, shape = row.shape(i)](Generator&) {
                         return Tensor::full(DType::kF64, shape, bound);
                       }));
      row.note(fmt::format("{}={}", i == 1 ? "low" : "high", bound));
    }
  };
}

void add_indexing(RecipeTable& table) {
  table["GatherV2"] = [](Recipe& row) {
    row.add("indices", slice_indices(row, 1));
  };
  table["Index"] = [](Recipe& row) {
    if (row.has(4)) return add_leading_indices(row, 3);
    row.add("indices", {List{slice_indices(row, 3)}});
  };
  table["GatherElements"] = elements;
  table["ScatterElementsV2"] = [](Recipe& row) {
    elements(row);
    row.add("values", row.random(row.shape(1), row.dtype(2)));
    row.writes("x");
  };
  table["IndexFill"] = [](Recipe& row) {
    const Shape x = row.shape(0);
    const int64_t axis = assume_axis(row, std::ssize(x), [&](int64_t one) {
      return one + 1 == std::ssize(x);
    });
    row.input("x", 0);
    row.add("indices",
            row.indices({element_count(row.shape(1))}, row.dtype(1), x[axis]));
    row.add("values", row.random({}, row.dtype(0)));
  };
  table["IndexPutV2"] = [](Recipe& row) {
    add_leading_indices(row, 4);
    row.input("values", 1);
    row.writes("x");
  };
  table["ScatterNdUpdate"] = scatter_rows;
  table["RepeatInterleave"] = repeat_slices;
  table["ReshapeAndCacheNdKernel"] = [](Recipe& row) {
    write_cache(row, {0, 1, 2, 3, 4});
  };
  table["ScatterPaKvCache"] = [](Recipe& row) {
    write_cache(row, {0, 3, 1, 4, 2});
  };
  table["NonZero"] = nonzero;
  table["MoeTokenPermute"] = [](Recipe& row) {
    const Shape ids = row.shape(1);
    if (ids.empty() || ids[0] != row.shape(0, 2)[0] || ids[0] == 0)
      throw InvalidCall("its tokens and expert ids differ in number");
    const int64_t experts = 8 * element_count(ids) / ids[0];
    row.input("tokens", 0);
    row.add("experts", row.indices(ids, row.dtype(1), experts));
    row.note(fmt::format("there are {} experts, equally busy", experts));
  };
}

}  // namespace

void add_movement_recipes(RecipeTable& table) {
  add_choices(table);
  add_indexing(table);
  table["TensorMove"] = [](Recipe& row) { row.input("x", 0); };
  table["ZerosLike"] = table["OnesLike"] = [](Recipe& row) {
    row.add("x", {TensorValue::without_elements(row.dtype(0), row.shape(0))});
  };
  table["Cast"] = [](Recipe& row) {
    const DType dtype = row.output_dtype();
    row.input("x", 0,
              dtype == DType::kBool ? Fill::kCoarse
              : is_unsigned(dtype)  ? Fill::kPositive
                                    : Fill::kPeaked);
    row.add_dtype(dtype);
  };
  table["Fill"] = [](Recipe& row) {
    row.add("x", row.random({}, row.dtype(1), Fill::kPositive));
    row.add("shape", list_of(row.output_shape()));
  };
  table["Range"] = [](Recipe& row) {
    row.add("count", {element_count(row.output_shape())});
    row.add_dtype(row.output_dtype());
    row.note("it counts up from 0");
  };
  table["BroadcastTo"] = to_shape;
  table["Slice"] = table["PadV3"] = [](Recipe& row) {
    to_shape(row);
    row.note("both start at the first element");
  };
  table["Tile"] = tile;
  table["AsStrided"] = as_strided;
  table["ConcatD"] = concatenation;
  table["Pack"] = pack;
  table["TransData"] = convert_layout;
  table["Transpose"] = transpose;
}

}  // namespace optape
