#include "ops/quantiser.h"

#include <numeric>

#include "core/convert.h"
#include "core/error.h"
#include "core/packed.h"
#include "kernels/parallel.h"
#include "ops/scale_choice.h"

namespace optape {
namespace {

void set_element(const Tensor& tensor, int64_t position, double number) {
  convert(DType::kF64, &number, 1, tensor.dtype(),
          tensor.data() + tensor.offset_of(position) * size_of(tensor.dtype()),
          1, 1);
}

class Quantiser {
 public:
  Quantiser(const Estimate& x, const QuantiserOptions& options)
      : x_(x),
        options_(options),
        how_(options.how),
        format_(how_.format.value_or(DType::kI8)),
        packing_(info(format_).packing),
        range_(CodeRange::of(is_packed(format_) ? packing_.code : format_)),
        shape_(x.value.rank() == 0 ? Shape{1} : x.shape()),
        rows_(element_count(slice(shape_, 0, -1))),
        width_(shape_.back()),
        // A kernel may divide in the input's own type, or multiply by a
        // reciprocal that it keeps in that.
        slack_(0x1p-21 +
               (is_narrow_float(x.dtype) ? 2 * unit_roundoff(x.dtype) : 0)) {
    if (packing_.values == 256)
      throw Unsupported("quantising to {}, whose scales are found by a search",
                        name_of(format_));
    if (!is_float(x.dtype))
      throw InvalidCall("quantize: x is {}, and no float", name_of(x.dtype));
    if (width_ % packing_.values != 0)
      throw InvalidCall(
          "quantize: rows of {} values are not whole {} blocks of {}", width_,
          name_of(format_), packing_.values);
    zero_points_ = grid("zero_point", how_.zero_point);
    offsets_ = grid("offset", how_.offset);
  }

  std::vector<Estimate> run(const Evaluator& evaluator) {
    start_codes();
    if (how_.scale.defined()) {
      scales_ = grid("scale", how_.scale);
    } else {
      choose_scales();
    }
    if (evaluator.on_sizes && how_.scale.defined())
      evaluator.on_sizes({"quantize", {}, false, scales_.sizes});
    parallel_for(rows_, grain_for(16 * width_), [&](int64_t row, int64_t end) {
      for (; row < end; ++row) correct_codes(row);
    });
    return outputs_;
  }

 private:
  BlockGrid grid(const std::string& name, const Tensor& given) const {
    return {"quantize: " + name, by_rows(given, shape_), rows_, width_,
            how_.group_size};
  }

  std::vector<double> values_of(int64_t row) const {
    std::vector<double> values(width_);
    x_.value.read(row * width_, width_, DType::kF64, values.data());
    return values;
  }

  void start_codes() {
    const Tensor& given = options_.codes;
    const DType stored = given.defined() ? given.dtype()
                         : is_packed(format_) && format_ != DType::kF4x2
                             ? DType::kU8
                             : format_;
    const bool is_widened = is_integral(format_) && is_integral(stored);
    Shape shape = x_.shape();
    if (!is_widened && !shape.empty()) {
      const int64_t bytes = width_ / packing_.values * size_of(format_);
      if (bytes % size_of(stored) != 0)
        throw InvalidCall("quantize: rows of {} bytes cannot be stored as {}",
                          bytes, name_of(stored));
      shape.back() = bytes / size_of(stored);
    }
    has_codes_ = given.defined() && given.shape() == shape;
    const Tensor own =
        has_codes_ ? given.clone() : Tensor::empty(stored, shape);
    if (!has_codes_) own.as_bytes().copy_from(Tensor::scalar(0));
    codes_ = is_widened ? own : as_format(own, format_);
    outputs_.push_back(Estimate::exact(own));
    if (!is_widened) outputs_[0].format = format_;
  }

  // Adds an output that starts as the kernel's own, and returns its elements in
  // the order of the blocks, with the place of each in that output.
  std::pair<Tensor, Tensor> add_output(const Tensor& given,
                                       std::optional<DType> format,
                                       bool is_swizzled) {
    const int64_t group = how_.group_size;
    const int64_t groups = group > 0 ? blocks_in(width_, group) : 1;
    if (is_swizzled && group == 0)
      throw InvalidCall("quantize: swizzled scales need group_size");
    const Tensor own =
        given.defined()
            ? given.clone()
            : Tensor::full(format.value_or(DType::kF32),
                           is_swizzled
                               ? Shape{swizzled_size(rows_, groups)}
                               : concatenate(slice(shape_, 0, -1), {groups}),
                           1);
    outputs_.push_back(Estimate::exact(own));
    outputs_.back().format = format;
    const Tensor numbers = format ? as_format(own, *format) : own;
    const Tensor places = Tensor::empty(DType::kI64, numbers.shape());
    std::iota(places.data<int64_t>(), places.data<int64_t>() + places.numel(),
              0);
    return {numbers, is_swizzled ? unswizzled(places, rows_, groups) : places};
  }

  // The kernel's numbers for a grid, and how to correct them.
  struct Chosen {
    Tensor numbers;
    BlockGrid places;

    double at(int64_t block) const {
      return numbers.at(places.values.integer_at(block));
    }
    void set(int64_t block, double number) const {
      if (number != at(block) && !std::isnan(number))
        set_element(numbers, places.values.integer_at(block), number);
    }
    BlockGrid values() const {
      BlockGrid grid = places;
      grid.values = Tensor::empty(DType::kF64, places.values.shape());
      for (int64_t i = 0; i < grid.values.numel(); ++i)
        grid.values.data<double>()[i] = at(i);
      return grid;
    }
  };

  Chosen chosen_scales() {
    if (packing_.scale_count == 0) {
      const auto [numbers, places] = add_output(
          options_.scales, options_.scale_format, options_.is_swizzled);
      return {numbers, grid("its scale", places)};
    }
    const Tensor places =
        Tensor::empty(DType::kI64, {rows_, width_ / packing_.group});
    std::iota(places.data<int64_t>(), places.data<int64_t>() + places.numel(),
              0);
    return {scale_fields(codes_),
            BlockGrid("its scale", places, rows_, width_, packing_.group)};
  }

  void choose_scales() {
    if (options_.codes.defined() && !options_.scales.defined() &&
        packing_.scale_count == 0)
      throw InvalidCall(
          "quantize: there is no scale; give one as `scale`, or as the second "
          "output");
    const Chosen scales = chosen_scales();
    if (!is_float(scales.numbers.dtype()))
      throw InvalidCall(
          "quantize: its scale is {}; say which float that holds with "
          "scale_format",
          name_of(scales.numbers.dtype()));
    if (how_.group_size > 0 && packing_.scale_count == 0 && width_ > 0 &&
        scales.places.block_columns != how_.group_size)
      throw InvalidCall("quantize: its scale {} is not one for each {} values",
                        to_string(scales.places.values.shape()),
                        how_.group_size);
    std::optional<Chosen> zeros;
    if (options_.zero_points.defined()) {
      const auto [numbers, places] =
          add_output(options_.zero_points, std::nullopt, false);
      zeros = {numbers, grid("its zero point", places)};
      if (zeros->places.values.shape() != scales.places.values.shape())
        throw Unsupported("zero points for other blocks than the scales'");
    }
    const bool is_known =
        packing_.scale_count > 0 ? has_codes_ : options_.scales.defined();
    std::vector<ScaledBlock> blocks = measure(scales.places);
    if (x_.value.numel() > 0 &&
        2 * std::ranges::count(blocks, false, &ScaledBlock::is_finite) >
            std::ssize(blocks))
      throw Unsupported("quantising blocks of which most are not finite");
    for (int64_t i = 0; is_known && i < std::ssize(blocks); ++i) {
      blocks[i].scale = scales.at(i);
      if (zeros) blocks[i].zero_point = zeros->at(i);
    }
    const auto take = [&] {
      scales_ = scales.values();
      if (zeros) zero_points_ = zeros->values();
    };
    // The codes are judged by the kernel's scales, whether those are right or
    // not.
    if (is_known) take();
    const double middle =
        zeros                  ? std::ceil((range_.lowest + range_.highest) / 2)
        : x_.value.numel() > 0 ? zero_points_.along(0, 1, 0)[0]
                               : 0;
    ScaleChoice{range_,
                scales.numbers.dtype(),
                how_.global_scale,
                options_.least_scale,
                slack_,
                zeros.has_value(),
                middle}
        .correct(blocks);
    for (int64_t i = 0; i < std::ssize(blocks); ++i) {
      scales.set(i, blocks[i].scale);
      if (zeros) zeros->set(i, blocks[i].zero_point);
    }
    if (!is_known) take();
    // ggml divides by its scale before it rounds that to 16 bits.
    if (size_of(scales.numbers.dtype()) == 2)
      rounded_scale_ = scales.numbers.dtype();
    blocks_ = std::move(blocks);
  }

  std::vector<ScaledBlock> measure(const BlockGrid& grid) const {
    std::vector<ScaledBlock> blocks(grid.values.numel());
    for (int64_t row = 0; row < rows_; ++row) {
      const std::vector<double> values = values_of(row);
      for (int64_t column = 0; column < width_; ++column) {
        ScaledBlock& block = blocks[grid.block_of(row, column)];
        block.low = std::min(block.low, values[column]);
        block.high = std::max(block.high, values[column]);
        block.is_finite &= std::isfinite(values[column]);
      }
    }
    for (ScaledBlock& block : blocks)
      block.is_finite &= block.low <= block.high;
    return blocks;
  }

  // Whether some value that the kernel may have had rounds to this code.
  bool is_legal(double code, double exact, double window) const {
    // A symmetric quantiser may leave the lowest code unused.
    const bool is_clamped = is_integral(range_.dtype) && range_.lowest < 0 &&
                            code == range_.lowest + 1 && exact < code;
    return is_clamped || (code >= range_.nearest(exact - window) &&
                          code <= range_.nearest(exact + window));
  }

  void correct_codes(int64_t row) const {
    std::vector<double> codes(width_);
    std::byte* const blocks = codes_.data() + row * (width_ / packing_.values) *
                                                  size_of(codes_.dtype());
    if (is_packed(format_)) {
      unpack_codes(format_, blocks, width_ / packing_.values, codes.data());
    } else {
      codes_.read(row * width_, width_, DType::kF64, codes.data());
    }
    const std::vector<double> values = values_of(row);
    const std::vector<double> scales = scales_.along(row, width_, 1);
    const std::vector<double> offsets = offsets_.along(row, width_, 0);
    const std::vector<double> zero_points = zero_points_.along(row, width_, 0);
    for (int64_t column = 0; column < width_; ++column) {
      // Nobody promises a code in a block that is not finite.
      if (std::isnan(values[column]) ||
          (!blocks_.empty() &&
           !blocks_[scales_.block_of(row, column)].is_finite))
        continue;
      const int64_t position = row * width_ + column;
      const double code = right_code({position, values[column], scales[column],
                                      offsets[column], zero_points[column]},
                                     codes[column]);
      if (code == codes[column] || std::isnan(code)) continue;
      if (is_packed(format_)) {
        pack_code(format_, blocks + column / packing_.values * size_of(format_),
                  static_cast<int>(column % packing_.values), code);
      } else {
        set_element(codes_, position, code);
      }
    }
  }

  struct Element {
    int64_t position;
    double x;
    double scale;
    double offset;
    double zero_point;
  };

  // The kernel's own code if that is legal.
  double right_code(const Element& element, double code) const {
    const auto& [position, x, stored, offset, zero_point] = element;
    const double scale = stored * how_.global_scale;
    if (scale == 0 || !std::isfinite(scale))
      return std::isfinite(code) ? code : 0;
    const double exact = (x - offset) / scale + zero_point;
    const double nearest = range_.nearest(exact);
    if (code == nearest || !has_codes_ || std::isinf(x)) return nearest;
    const double scale_error =
        rounded_scale_ ? spacing(*rounded_scale_, stored) / 2 / std::abs(stored)
                       : 0;
    const double moved = (slack_ + scale_error / (1 - scale_error)) *
                             (std::abs(x) + std::abs(offset)) +
                         std::max(0.0, x_.budget.at(position));
    const double window =
        moved / std::abs(scale) + 0x1p-21 * std::abs(zero_point);
    return is_legal(code, exact, window) ? code : nearest;
  }

  const Estimate& x_;
  const QuantiserOptions& options_;
  const Quantisation& how_;
  DType format_;
  Packing packing_;
  CodeRange range_;
  Shape shape_;
  int64_t rows_;
  int64_t width_;
  double slack_;
  bool has_codes_ = false;
  Tensor codes_;  // A view of the first output.
  BlockGrid scales_;
  BlockGrid zero_points_;
  BlockGrid offsets_;
  std::optional<DType> rounded_scale_;
  std::vector<ScaledBlock> blocks_;  // Where the kernel chose the scales.
  std::vector<Estimate> outputs_;
};

}  // namespace

std::vector<Estimate> quantise(const Evaluator& evaluator, const Estimate& x,
                               const QuantiserOptions& options) {
  return Quantiser(x, options).run(evaluator);
}

}  // namespace optape
