// `_scaled_mm` and its grouped form, in both versions. The first version leaves
// the kind of scaling to be told from the scales' types and shapes, and the
// second names it.

#include "bindings/aten/aten.h"
#include "bindings/aten/quantised.h"
#include "core/error.h"

namespace optape {
namespace {

// PyTorch's ScalingType, whose numbers the second version takes.
enum class Recipe : uint8_t { kTensor, kRow, k1x16, k1x32, k1x128, k128x128 };

// How one operand is scaled. Its rows run along the sum, as those of `mat2.T`.
struct Scaling {
  Tensor scale;
  Recipe recipe = Recipe::kTensor;
  bool is_swizzled = false;
  double global_scale = 1;

  int64_t group() const {
    return recipe == Recipe::k1x16   ? 16
           : recipe == Recipe::k1x32 ? 32
           : recipe > Recipe::k1x32  ? 128
                                     : 0;
  }

  // How many scales a matrix takes.
  int64_t size_for(int64_t rows, int64_t depth) const {
    if (recipe <= Recipe::kRow) return recipe == Recipe::kRow ? rows : 1;
    const int64_t groups = blocks_in(depth, group());
    return is_swizzled ? swizzled_size(rows, groups) : rows * groups;
  }

  Quantisation of(const Tensor& scales, int64_t rows, int64_t depth) const {
    Quantisation how{
        .scale = scales, .group_size = group(), .global_scale = global_scale};
    const int64_t groups = group() > 0 ? blocks_in(depth, group()) : 1;
    const Shape grid = {
        recipe == Recipe::k128x128 ? blocks_in(rows, 128) : rows, groups};
    if (recipe == Recipe::kTensor) {
      how.scale = scales.reshape({});
    } else if (is_swizzled) {
      how.scale = unswizzled(scales, rows, groups);
    } else if (recipe < Recipe::k1x128) {
      how.scale = scales.reshape(grid);
    } else if (scales.rank() == 2 && scales.dim(0) == grid[0] &&
               scales.dim(1) >= groups) {
      how.scale =
          scales.narrow(1, 0, groups);  // cuBLAS pads it to a multiple of 4.
    } else {
      throw InvalidCall("scales {} do not fit {} blocks",
                        to_string(scales.shape()), to_string(grid));
    }
    return how;
  }
};

int64_t depth_of(const Tensor& rows) {
  return values_per_row(rows, std::nullopt);
}

Scaling named_scaling(const Lowering& call, const std::string& side) {
  const std::vector<Tensor> scales = call.tensors("scale_" + side);
  const Shape recipes = call.integers("recipe_" + side);
  const Shape swizzles = call.integers("swizzle_" + side);
  if (scales.empty() || scales.size() > 2 || recipes.size() != scales.size() ||
      !scales[0].defined() || recipes[0] < 0 ||
      recipes[0] > static_cast<int64_t>(Recipe::k128x128) ||
      (scales.size() == 2 && (!scales[1].defined() || scales[1].numel() != 1)))
    throw Unsupported("recipe_{}={}", side, to_string(recipes));
  Scaling scaling{scales[0], static_cast<Recipe>(recipes[0])};
  scaling.is_swizzled =
      !swizzles.empty() && swizzles[0] != 0 &&
      (scaling.recipe == Recipe::k1x16 || scaling.recipe == Recipe::k1x32);
  if (scales.size() == 2) scaling.global_scale = scales[1].at(0);
  if (scaling.recipe == Recipe::k128x128)
    scaling.scale = scaling.scale.move_axis(-1, -2);
  return scaling;
}

Scaling inferred_scaling(const Lowering& call, const std::string& side,
                         int64_t rows, bool is_grouped) {
  const DType dtype = call.layout("scale_" + side).dtype;
  const Tensor scale = call.tensor("scale_" + side);
  if (dtype == DType::kF8E8M0FNU || dtype == DType::kF8E4M3FN)
    return {scale, dtype == DType::kF8E8M0FNU ? Recipe::k1x32 : Recipe::k1x16,
            !call.has("cuda.hip")};
  if (dtype != DType::kF32) throw Unsupported("scales in {}", name_of(dtype));
  if (is_grouped) return {scale, Recipe::kRow};
  if (scale.numel() == 1) return {scale};
  const Tensor grid =
      side == "b" && scale.rank() == 2 ? scale.move_axis(0, 1) : scale;
  if (grid.numel() == rows && grid.dim(0) == rows) return {grid, Recipe::kRow};
  return {grid, grid.dim(0) == rows ? Recipe::k1x128 : Recipe::k128x128};
}

struct ScaledOperands {
  ScaledOperands(const Lowering& call, bool is_grouped)
      : a(call.tensor("self")), b(call.tensor("mat2")) {
    if (a.rank() < 2 || b.rank() < 2 ||
        std::max(a.rank(), b.rank()) > (is_grouped ? 3 : 2))
      throw InvalidCall("scaled product: {} and {} are no matrices",
                        to_string(a.shape()), to_string(b.shape()));
    b = b.move_axis(-1, -2);
    call.ignore({"cuda.hip"});
    const bool is_named = call.has("recipe_a");
    of_a = is_named ? named_scaling(call, "a")
                    : inferred_scaling(call, "a", a.dim(-2), is_grouped);
    of_b = is_named ? named_scaling(call, "b")
                    : inferred_scaling(call, "b", b.dim(-2), is_grouped);
    const Shape axes = call.integers("contraction_dim");
    if (!axes.empty() && (axes.size() != 2 ||
                          normalize_axis(axes[0], a.rank()) != a.rank() - 1 ||
                          normalize_axis(axes[1], b.rank()) != b.rank() - 2))
      throw Unsupported("contraction_dim={}", to_string(axes));
    // Back ends disagree on whether it multiplies, divides or is ignored.
    if (call.real("scale_result", 1) != 1) throw Unsupported("scale_result");
    dtype =
        call.dtype("out_dtype")
            .value_or(is_grouped ? DType::kBF16 : call.layout("self").dtype);
    is_fast = call.flag("use_fast_accum");
  }

  QuantisedCall product(const Tensor& left, const Tensor& left_scales,
                        const Tensor& right, const Tensor& right_scales) const {
    return {
        left,
        right.move_axis(0, 1),
        dtype,
        {.of_a = of_a.of(left_scales, left.dim(0), depth_of(left)),
         .of_b =
             of_b.of(right_scales, right.dim(0), depth_of(right)).transposed(),
         .accumulates_fast = is_fast}};
  }

  Tensor a;
  Tensor b;  // Transposed.
  Scaling of_a;
  Scaling of_b;
  DType dtype;
  bool is_fast;
};

// Hands out an operand's groups in turn, each with its scales. Those follow
// each other, and swizzled ones are padded group by group.
class Groups {
 public:
  Groups(const Tensor& operand, const Scaling& scaling, bool splits_depth)
      : operand_(operand),
        scaling_(scaling),
        splits_depth_(splits_depth),
        scales_(scaling.scale.reshape({scaling.scale.numel()})) {
    if (scaling.recipe == Recipe::kTensor || scaling.recipe > Recipe::k1x32 ||
        (scaling.recipe != Recipe::kRow && !scaling.is_swizzled))
      throw Unsupported("groups with such scales");
  }

  std::pair<Tensor, Tensor> next(int64_t group, int64_t start, int64_t size) {
    const int64_t per_element = info(operand_.dtype()).packing.values;
    const Tensor part =
        operand_.rank() == 3 ? operand_.select(0, group)
        : splits_depth_
            ? operand_.narrow(1, start / per_element, size / per_element)
            : operand_.narrow(0, start, size);
    const int64_t count = scaling_.size_for(part.dim(0), depth_of(part));
    return {part,
            scales_.narrow(0, std::exchange(used_, used_ + count), count)};
  }

 private:
  Tensor operand_;
  const Scaling& scaling_;
  bool splits_depth_;
  Tensor scales_;
  int64_t used_ = 0;
};

// `offs` holds where each group ends along the one axis that is jagged.
Estimates lower_grouped(const Lowering& call) {
  const ScaledOperands all(call, true);
  const Tensor& a = all.a;
  const Tensor& b = all.b;
  const bool is_jagged = a.rank() == 2 || b.rank() == 2;
  const bool splits_depth = a.rank() == 2 && b.rank() == 2;
  const bool splits_columns = a.rank() == 3 && b.rank() == 2;
  const Tensor ends = is_jagged ? call.tensor("offs") : Tensor();
  const int64_t count = is_jagged ? ends.numel() : a.dim(0);
  Groups left(a, all.of_a, splits_depth);
  Groups right(b, all.of_b, splits_depth);
  std::vector<Estimate> parts;
  for (int64_t group = 0, start = 0; group < count; ++group) {
    const int64_t size = is_jagged ? ends.integer_at(group) - start : 0;
    const auto [x, x_scales] = left.next(group, start, size);
    const auto [y, y_scales] = right.next(group, start, size);
    const Estimate part = all.product(x, x_scales, y, y_scales).evaluate(call);
    parts.push_back(splits_columns ? part.move_axis(0, 1) : part);
    start += size;
  }
  if (splits_columns)
    return {end_to_end(parts, {b.dim(0), a.dim(1)}, all.dtype).move_axis(0, 1)};
  Shape shape = {a.dim(-2), b.dim(-2)};
  if (a.rank() == b.rank()) shape.insert(shape.begin(), count);
  return {end_to_end(parts, shape, all.dtype)};
}

}  // namespace

QuantisedCall read_scaled_product(const Lowering& call) {
  const ScaledOperands all(call, false);
  QuantisedCall product =
      all.product(all.a, all.of_a.scale, all.b, all.of_b.scale);
  product.options.addend = call.optional_tensor("bias");
  return product;
}

void add_scaled_products(BindingTable& table) {
  table["_scaled_mm"] =
      table["_scaled_mm_v2"] = [](const Lowering& call) -> Estimates {
    return {read_scaled_product(call).evaluate(call)};
  };
  table["_scaled_grouped_mm"] = table["_scaled_grouped_mm_v2"] = lower_grouped;
}

}  // namespace optape
