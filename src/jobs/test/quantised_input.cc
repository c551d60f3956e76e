#include "jobs/test/quantised_input.h"

#include <bit>
#include <span>

#include "core/packed.h"
#include "core/statistics.h"
#include "generate/values.h"
#include "jobs/shrink/ties.h"
#include "ops/lowering.h"

namespace optape {
namespace {

// The example's scales in a new order, changed as the recipe says.
Tensor draw_scales(const Tensor& example, const Shape& shape,
                   const std::string& recipe, uint64_t seed) {
  const DType dtype = example.dtype();
  const double least = spacing(dtype, 0);
  const Tensor scales = Tensor::empty(DType::kF64, shape);
  Generator random{seed};
  for (double& scale : std::span(scales.data<double>(), scales.numel())) {
    scale = example.at(random.below(example.numel()));
    const double chance = random.uniform();
    if (recipe == "varied") scale *= std::exp2(6 * chance - 3);
    if (recipe == "zeros" && chance < 0.3) scale = 0;
    // These reach f16's subnormal numbers, and come near its largest.
    if (recipe == "tiny")
      scale =
          std::copysign(std::max(std::exp2(-24 + 8 * chance), least), scale);
    if (recipe == "huge") scale *= std::exp2(6 + 3 * chance);
    scale = std::clamp(scale, -info(dtype).max, info(dtype).max);
  }
  return scales.to(dtype);
}

bool is_whole(const Tensor& x) {
  for (int64_t i = 0; i < x.numel(); ++i) {
    if (x.at(i) != std::trunc(x.at(i))) return false;
  }
  return true;
}

}  // namespace

// Without a format, the example shows how many bits there are. Labels and masks
// seldom come near the end of a range of 3 bits or more.
std::optional<QuantisedInput> QuantisedInput::of_integers(
    const Tensor& example, std::optional<DType> format) {
  QuantisedInput input(Role::kCodes, example.dtype(), example);
  if (format && is_integral(*format)) {
    input.range_ = CodeRange::of(*format);
    return input;
  }
  const Statistics found = statistics_of(example);
  const double reach = std::max(found.max + 1, -found.min);
  if (!(reach >= 6 && reach <= 256)) return std::nullopt;
  const auto end =
      static_cast<double>(std::bit_ceil(static_cast<unsigned>(reach)));
  if (reach < 0.75 * end) return std::nullopt;
  input.range_ = {DType::kI32, found.min < 0 ? -end : 0, end - 1};
  return input;
}

std::optional<QuantisedInput> QuantisedInput::of(const std::string& name,
                                                 const TensorValue& example,
                                                 const Arguments& arguments) {
  const Tensor& data = example.data;
  if (!data.defined() || data.numel() == 0 || is_complex(data.dtype()))
    return std::nullopt;
  Call call;
  call.arguments = arguments;
  const Arguments no_outputs;
  const Lowering attributes(call, {}, no_outputs);
  const std::string side = name.starts_with("a")   ? "a_"
                           : name.starts_with("b") ? "b_"
                                                   : "";
  const std::optional<DType> format = attributes.dtype(side + "format");
  const bool is_quantised = looks_quantised(arguments) || format;
  if (is_quantised && name.find("scale") != std::string::npos) {
    const DType dtype =
        is_float(data.dtype())
            ? data.dtype()
            : attributes.dtype("scale_format").value_or(data.dtype());
    if (!is_float(dtype)) return std::nullopt;
    return QuantisedInput(Role::kScales, data.dtype(), as_format(data, dtype));
  }
  if (is_quantised &&
      (name.find("zero") != std::string::npos || name.ends_with("zp"))) {
    if (!is_whole(data)) return std::nullopt;
    return of_integers(data, format && is_packed(*format)
                                 ? std::optional(info(*format).packing.code)
                                 : format);
  }
  const DType own = is_integral(data.dtype()) && name.size() == 1
                        ? format.value_or(data.dtype())
                        : data.dtype();
  if (!holds_codes(own)) return std::nullopt;
  if (is_integral(own))
    return of_integers(data,
                       own != data.dtype() ? std::optional(own) : std::nullopt);
  const bool is_transposed =
      data.rank() > 1 && size_of(own) != size_of(data.dtype()) &&
      (name == "b") != attributes.flag("transpose_" + name);
  QuantisedInput input(
      is_packed(own) ? Role::kBlocks : Role::kCodes, data.dtype(),
      as_format(is_transposed ? data.move_axis(-1, -2) : data, own)
          .contiguous());
  input.is_transposed_ = is_transposed;
  if (!is_packed(own)) input.range_ = CodeRange::of(own);
  return input;
}

Words QuantisedInput::recipes() const {
  const DType dtype = example_.dtype();
  if (role_ == Role::kScales) return {"varied", "zeros", "tiny", "huge"};
  if (role_ == Role::kCodes) return {"codes", "extremes"};
  return info(dtype).packing.scale_count == 0
             ? Words{"codes"}
             : Words{"codes", "varied", "zeros", "tiny", "huge"};
}

// Each code appears, as far as there is room.
Tensor QuantisedInput::draw_codes(const Shape& shape, bool only_ends,
                                  uint64_t seed) const {
  std::vector<double> all = {range_.lowest, range_.highest};
  const DType dtype = range_.dtype;
  for (int i = 0; i < 256 && !only_ends; ++i) {
    const double code =
        is_float(dtype) ? decode_narrow(dtype, i) : range_.lowest + i;
    if (code > range_.lowest && code < range_.highest &&
        (!is_float(dtype) || i >> info(dtype).bits == 0))
      all.push_back(code);
  }
  Generator random{seed};
  const Tensor codes = Tensor::empty(DType::kF64, shape);
  std::ranges::transform(random_indices(random, codes.numel(), std::ssize(all)),
                         codes.data<double>(),
                         [&](int64_t i) { return all[i]; });
  return codes.to(example_.dtype());
}

Tensor QuantisedInput::draw_blocks(Shape shape, const std::string& recipe,
                                   uint64_t seed) const {
  const DType format = example_.dtype();
  if (is_transposed_) std::swap(shape.back(), shape[shape.size() - 2]);
  const Shape counts = as_format(Tensor::empty(stored_, shape), format).shape();
  const Tensor blocks = random_blocks(format, counts, seed);
  if (info(format).packing.scale_count > 0) {
    const Tensor scales = scale_fields(blocks);
    scales.copy_from(
        draw_scales(scale_fields(example_), scales.shape(), recipe, ~seed));
  }
  const Tensor stored = blocks.reinterpret(stored_, shape);
  return is_transposed_ ? stored.move_axis(-1, -2) : stored;
}

Tensor QuantisedInput::draw(const Shape& shape, const std::string& recipe,
                            uint64_t seed) const {
  if (role_ == Role::kBlocks) return draw_blocks(shape, recipe, seed);
  if (role_ == Role::kScales)
    return as_format(draw_scales(example_, shape, recipe, seed), stored_);
  const bool is_in_bytes = example_.dtype() != stored_;
  return is_in_bytes || contains(recipes(), recipe)
             ? as_format(draw_codes(shape, recipe == "extremes", seed), stored_)
             : Tensor();
}

}  // namespace optape
