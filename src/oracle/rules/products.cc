#include <algorithm>

#include "bindings/aten/quantised.h"
#include "core/error.h"
#include "ops/convolution.h"
#include "oracle/rules.h"

namespace optape {
namespace {

// NumPy's rules for vectors.
Real multiply(const NodeCall& call, std::string_view left,
              std::string_view right) {
  call.ignore({"out_dtype"});
  const Tensor a = call.tensor(left);
  const Tensor b = call.tensor(right);
  Real result = call.math.matmul(a.rank() == 1 ? a.unsqueeze(0) : a,
                                 b.rank() == 1 ? b.unsqueeze(1) : b);
  if (a.rank() == 1) result.value = result.value.select(-2, 0);
  if (b.rank() == 1) result.value = result.value.select(-1, 0);
  return result;
}

// A bias may be where the running sum starts, or be added to a stored product.
Real with_bias(const Real& product, const Real& bias, int64_t terms) {
  if (!bias.defined()) return product;
  return product.stored() + product.math->accumulated(bias, {terms});
}

Rule plain_product(std::string_view left, std::string_view right) {
  return {[=](const NodeCall& call) -> Reals {
    return {multiply(call, left, right)};
  }};
}

Rule product_with_addend(std::string_view left, std::string_view right) {
  return {[=](const NodeCall& call) -> Reals {
    Real product = multiply(call, left, right);
    Real addend = call.input("self");
    if (call.real("alpha") != 1) product = product * call.factor("alpha");
    if (call.real("beta") == 0) return {product};
    if (call.real("beta") != 1) addend = addend * call.factor("beta");
    return {with_bias(product, addend, call.tensor(left).dim(-1))};
  }};
}

// Codes whose scales hold along the whole sum go to the matrix unit as they
// are. Any others are dequantised, and may be stored so.
Rule quantised_product(QuantisedCall (*read)(const Lowering&)) {
  return {[read](const NodeCall& call) -> Reals {
    const QuantisedCall product = read(call);
    const MatmulOptions& options = product.options;
    const Quantisation of_b = options.of_b.transposed();
    const QuantisedMatrix a(product.a, options.of_a);
    const QuantisedMatrix b(product.b.move_axis(0, 1), of_b);
    const Real bias = call.math.of(options.addend);
    Real result;
    if (!a.is_plain() && !is_packed(product.b.dtype()) &&
        std::min(a.group(), b.group()) >= a.columns()) {
      const auto by_row = [&](const Quantisation& how) {
        return call.math.of(how.scale.reshape({how.scale.numel(), 1})) *
               how.global_scale;
      };
      result = call.math.matmul(product.a, product.b) * by_row(options.of_a) *
               by_row(of_b).transposed();
    } else {
      const Real weights = call.math.of(b.values().move_axis(0, 1));
      // An fp8 accumulator errs about as much as rounding a factor to 9 bits.
      const bool is_coarse = !a.is_plain() && call.conditions().numerics.has(
                                                  Setting::kFp8Accumulator);
      result = call.math.matmul(a.values(),
                                is_coarse ? call.math.rounded(weights, {9})
                                : a.is_plain() && options.may_round_weights
                                    ? weights.stored()
                                    : weights);
    }
    return {bias.defined() ? result + bias : result};
  }};
}

// `offs` holds where each group ends along the one axis that is jagged. The
// part of the result beyond the last group is never written.
Reals grouped_product(const NodeCall& call) {
  const Tensor a = call.tensor("self");
  const Tensor b = call.tensor("mat2");
  if (!call.has("offs")) return {multiply(call, "self", "mat2")};
  call.ignore({"out_dtype"});
  const Tensor ends = call.tensor("offs");
  const bool splits_depth = a.rank() == 2 && b.rank() == 2;
  Shape shape = {a.dim(-2), b.dim(-1)};
  if (splits_depth) shape.insert(shape.begin(), ends.numel());
  const Tensor result = zeros(shape);
  for (int64_t group = 0, start = 0; group < ends.numel(); ++group) {
    const int64_t size = ends.integer_at(group) - start;
    const auto part = [&](const Tensor& x, int64_t axis) {
      return x.rank() == 3 ? x.select(0, group) : x.narrow(axis, start, size);
    };
    part(result, a.rank() == 2 ? 0 : 1)
        .copy_from(call.math
                       .matmul(part(a, splits_depth ? 1 : 0),
                               part(b, splits_depth ? 0 : 1))
                       .value);
    start += size;
  }
  return {result};
}

// The sizes and options of a convolution, with one entry for each spatial axis.
struct Geometry {
  explicit Geometry(const NodeCall& call)
      : input(call.shape("input")),
        weight(call.shape("weight")),
        kernel(slice(weight, std::min<int64_t>(2, std::ssize(weight)),
                     std::ssize(weight))) {
    if (kernel.empty() || input.size() != weight.size())
      throw InvalidCall("convolution: input {} does not fit weight {}",
                        to_string(input), to_string(weight));
    const auto per_axis = [&](std::string_view name) {
      Shape numbers = call.integers(name);
      numbers.resize(kernel.size(), numbers.empty() ? 0 : numbers[0]);
      return numbers;
    };
    options = {per_axis("stride"),         per_axis("padding"),
               per_axis("dilation"),       call.flag("transposed"),
               per_axis("output_padding"), call.integer("groups")};
    if (options.groups < 1) throw InvalidCall("convolution: it has no groups");
  }

  Shape input;
  Shape weight;
  Shape kernel;
  ConvolutionOptions options;
};

Real convolve(const NodeCall& call, const Real& x, const Real& weight,
              const Geometry& geometry, const ConvolutionOptions& options) {
  const int64_t taps = element_count(geometry.kernel);
  Terms terms{x.value.dim(1) / options.groups * taps};
  // The CPU adds each tap of a transposed convolution to the stored result.
  if (options.transposed && call.conditions().is_on_cpu())
    terms.stored_additions = taps;
  // Winograd's and Fourier's transforms, which cuDNN may use, err as much as a
  // far longer sum does.
  const bool may_transform = call.conditions().is_on_cuda() && taps > 1 &&
                             options.stride == Shape{1, 1};
  const Real result = call.math.bilinear(
      x, weight, terms, [&](const Tensor& a, const Tensor& b) {
        return convolution({}, a.to(DType::kF64), b, {}, options).value;
      });
  return may_transform
             ? call.math.with_error_of(result, result.map("abs").mean({2, 3}),
                                       {1 << 14, 16})
             : result;
}

Shape per_channel(const Real& x) {
  Shape shape(x.value.rank(), 1);
  shape[1] = x.value.dim(1);
  return shape;
}

Reals convolution_forward(const NodeCall& call) {
  call.ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});
  const Geometry geometry(call);
  const Real result = convolve(call, call.input("input"), call.input("weight"),
                               geometry, geometry.options);
  if (!call.has("bias")) return {result};
  return {with_bias(result, call.input("bias").reshape(per_channel(result)),
                    element_count(geometry.weight) /
                        std::max<int64_t>(result.value.dim(1), 1))};
}

// [N, C, ...] as [groups, C / groups, N * ...].
Tensor by_group(const Tensor& x, int64_t groups) {
  const Tensor channels_first = x.move_axis(1, 0);
  return channels_first.reshape(
      {groups, x.dim(1) / groups,
       element_count(slice(channels_first.shape(), 1, x.rank()))});
}

// For each tap, the product of `narrow`, which is on the output side of a plain
// convolution, with the elements of `wide` that the tap reads.
Tensor correlate(const Tensor& wide, const Tensor& narrow,
                 const Geometry& geometry) {
  const ConvolutionOptions& options = geometry.options;
  const int64_t axes = std::ssize(geometry.kernel);
  Shape padded_shape = wide.shape();
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t reach = (narrow.dim(i + 2) - 1) * options.stride[i] +
                          (geometry.kernel[i] - 1) * options.dilation[i] + 1;
    padded_shape[i + 2] = std::max(wide.dim(i + 2) + options.padding[i], reach);
    if (options.stride[i] < 1 || options.dilation[i] < 1)
      throw InvalidCall("convolution: a stride or dilation is below 1");
  }
  const Tensor padded = zeros(padded_shape);
  Tensor inside = padded;
  for (int64_t i = 0; i < axes; ++i)
    inside = inside.narrow(i + 2, options.padding[i], wide.dim(i + 2));
  inside.copy_from(wide);

  const Tensor rows = by_group(narrow, options.groups);
  const int64_t taps = element_count(geometry.kernel);
  const Tensor result =
      zeros({options.groups, rows.dim(1), wide.dim(1) / options.groups, taps});
  Shape shape = narrow.shape();
  shape[0] = wide.dim(0);
  shape[1] = wide.dim(1);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Shape at = unravel(tap, geometry.kernel);
    Shape strides = padded.strides();
    int64_t offset = 0;
    for (int64_t i = 0; i < axes; ++i) {
      offset += at[i] * options.dilation[i] * strides[i + 2];
      strides[i + 2] *= options.stride[i];
    }
    const Tensor read =
        by_group(padded.strided(shape, strides, offset), options.groups);
    result.select(-1, tap).copy_from(exact_product(rows, read.move_axis(1, 2)));
  }
  return result.reshape(geometry.weight);
}

// The gradient of the input is the convolution that goes the other way.
Real input_gradient(const NodeCall& call, const Geometry& geometry) {
  const Real gradient = call.input("grad_output");
  ConvolutionOptions options = geometry.options;
  options.transposed = !options.transposed;
  for (size_t i = 0; i < geometry.kernel.size(); ++i) {
    const int64_t reached = (gradient.shape()[i + 2] - 1) * options.stride[i] +
                            (geometry.kernel[i] - 1) * options.dilation[i] + 1 -
                            2 * options.padding[i];
    options.output_padding[i] =
        options.transposed ? geometry.input[i + 2] - reached : 0;
  }
  Real result =
      convolve(call, gradient, call.input("weight"), geometry, options);
  for (int64_t axis = 2; axis < result.value.rank(); ++axis)
    result.value = result.value.narrow(axis, 0, geometry.input[axis]);
  return result;
}

Reals convolution_backward(const NodeCall& call) {
  call.ignore({"bias_sizes"});
  const Geometry geometry(call);
  const Real gradient = call.input("grad_output");
  const Real input = call.input("input");
  if (gradient.value.rank() != input.value.rank())
    throw InvalidCall("convolution: its gradient has another rank");
  if (gradient.value.numel() == 0 || input.value.numel() == 0)
    throw Unsupported("empty tensors");
  // The CPU adds each image to the stored gradient.
  const int64_t stored = call.conditions().is_on_cpu() ? geometry.input[0] : 0;
  Reals results(3);
  if (call.wants("output_mask", 0)) results[0] = input_gradient(call, geometry);
  if (call.wants("output_mask", 1)) {
    const bool is_transposed = geometry.options.transposed;
    const Real& narrow = is_transposed ? input : gradient;
    results[1] =
        call.math.bilinear(is_transposed ? gradient : input, narrow,
                           {narrow.value.numel() / narrow.value.dim(1), stored},
                           [&](const Tensor& a, const Tensor& b) {
                             return correlate(a, b, geometry);
                           });
  }
  if (call.wants("output_mask", 2)) {
    const Shape axes = concatenate({0}, axes_between(2, input.value.rank()));
    results[2] = gradient.sum(axes).reshape({gradient.value.dim(1)});
  }
  return results;
}

}  // namespace

void add_product_rules(RuleTable& table) {
  table["mm"] = table["bmm"] = plain_product("self", "mat2");
  table["matmul"] = table["vdot"] = plain_product("self", "other");
  table["mv"] = plain_product("self", "vec");
  table["dot"] = plain_product("self", "tensor");
  table["addmm"] = product_with_addend("mat1", "mat2");
  table["addmv"] = product_with_addend("mat", "vec");
  table["baddbmm"] = product_with_addend("batch1", "batch2");
  table["_scaled_mm"] = table["_scaled_mm_v2"] =
      quantised_product(read_scaled_product);
  table["_weight_int4pack_mm"] = table["_weight_int4pack_mm_for_cpu"] =
      quantised_product(read_int4_product);
  table["_grouped_mm"] = {grouped_product};
  table["convolution"] = table["_convolution"] = {convolution_forward};
  table["convolution_backward"] = {convolution_backward};
}

}  // namespace optape
