#include "core/error.h"
#include "core/packed.h"
#include "ops/quantiser.h"
#include "ops/schema.h"

namespace optape {
namespace {

Estimates evaluate_quantize(const Lowering& call) {
  const Tensor x = call.tensor("x");
  QuantiserOptions options{.how = quantisation_of(call, "", x),
                           .scale_format = call.dtype("scale_format"),
                           .is_swizzled = has_swizzled_scales(call),
                           .least_scale = call.optional_real("min_scale"),
                           .codes = call.judged(0),
                           .scales = call.judged(1),
                           .zero_points = call.judged(2)};
  const DType stored = options.codes.defined()
                           ? options.codes.dtype()
                           : call.recorded_dtype().value_or(DType::kI8);
  options.how.format = call.dtype("format").value_or(stored);
  if (!holds_codes(*options.how.format))
    throw InvalidCall("quantize: {} is no type of codes; name one as `format`",
                      name_of(*options.how.format));
  return quantise(call.evaluator(), Estimate::exact(x), options);
}

DType dequantized_type(const Lowering& call) {
  const DType dtype = call.recorded_dtype().value_or(DType::kF32);
  return is_float(dtype) ? dtype : DType::kF32;
}

Estimates evaluate_dequantize(const Lowering& call) {
  const Tensor x = call.tensor("x");
  const Tensor judged = call.judged(0);
  const DType dtype = judged.defined() && is_float(judged.dtype())
                          ? judged.dtype()
                          : dequantized_type(call);
  return {dequantise(call.evaluator(), x, quantisation_of(call, "", x), dtype)};
}

const bool kHasQuantize = add_op({
    .name = "quantize",
    .summary = "the [codes](quantised.md#quantisers) of `x`, and then any "
               "scales and zero points that the kernel chose",
    .inputs = {"x"},
    .attributes = {"format", "scale", "zero_point", "offset", "global_scale",
                   "group_size", "scale_format", "scale_layout", "min_scale"},
    .evaluate = evaluate_quantize,
});

const bool kHasDequantize = add_op({
    .name = "dequantize",
    .summary = "`((x - zero_point) * scale + offset) * global_scale`",
    .inputs = {"x"},
    .attributes = {"format", "scale", "zero_point", "offset", "global_scale",
                   "group_size", "scale_format", "scale_layout"},
    .evaluate = evaluate_dequantize,
    .type_rule = dequantized_type,
});

}  // namespace

bool has_swizzled_scales(const Lowering& call) {
  const std::string layout = call.text("scale_layout", "plain");
  if (layout != "plain" && layout != "swizzled")
    throw InvalidCall(
        "{}: scale_layout is '{}'; it may be 'plain' or 'swizzled'",
        call.call().op, layout);
  return layout == "swizzled";
}

Quantisation quantisation_of(const Lowering& call, const std::string& prefix,
                             const Tensor& codes, bool are_transposed) {
  Quantisation how{call.dtype(prefix + "format"),
                   call.optional_tensor(prefix + "scale"),
                   call.optional_tensor(prefix + "zero_point"),
                   call.optional_tensor(prefix + "offset"),
                   call.integer("group_size", 0),
                   call.real(prefix + "global_scale", 1)};
  if (how.group_size < 0)
    throw InvalidCall("{}: group_size is {}", call.call().op, how.group_size);
  if (const std::optional<DType> format = call.dtype("scale_format");
      format && how.scale.defined() && is_integral(how.scale.dtype()))
    how.scale = as_format(how.scale, *format);
  if (are_transposed) how = how.transposed();
  if (!has_swizzled_scales(call) || !how.scale.defined() ||
      how.scale.numel() == 1)
    return how;
  if (how.group_size == 0 || codes.rank() == 0)
    throw InvalidCall("{}: swizzled scales need group_size", call.call().op);
  how.scale =
      unswizzled(are_transposed ? how.transposed().scale : how.scale,
                 element_count(slice(codes.shape(), 0, -1)),
                 blocks_in(values_per_row(codes, how.format), how.group_size));
  return how;
}

}  // namespace optape
