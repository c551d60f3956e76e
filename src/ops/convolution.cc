#include "ops/convolution.h"

#include <algorithm>
#include <memory>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "ops/matmul.h"
#include "ops/rounding.h"

namespace optape {
namespace {

// A convolution as products of filters with patches of the input.
class Patches {
 public:
  Patches(const Tensor& input, const Tensor& weight,
          const ConvolutionOptions& options)
      : options_(options),
        input_size_(slice(input.shape(), 2, input.rank())),
        kernel_(slice(weight.shape(), 2, weight.rank())) {
    const int64_t groups = options.groups;
    if (input.rank() < 3 || weight.rank() != input.rank() || groups < 1 ||
        weight.dim(0) % groups != 0 ||
        input.dim(1) !=
            (options.transposed ? weight.dim(0) : weight.dim(1) * groups)) {
      throw InvalidCall(
          "convolution: input {} does not fit weight {} in {} groups",
          to_string(input.shape()), to_string(weight.shape()), groups);
    }
    size_output();
    channels_ = input.dim(1) / groups;
    taps_ = element_count(kernel_);
    plane_ = element_count(input_size_);
    input_ = input.to(DType::kF64);
    Tensor filters =
        weight.reshape({groups, weight.dim(0) / groups, weight.dim(1), taps_});
    if (options.transposed) filters = filters.move_axis(1, 2);
    filters_ = filters.reshape({groups, filters.dim(1), length()});
  }

  const Shape& output_size() const { return output_size_; }
  int64_t length() const { return channels_ * taps_; }
  // [groups, outputs of a group, length]
  const Tensor& filters() const { return filters_; }

  // Appends where each tap of an output pixel lies in a plane, or -1.
  void locate(int64_t pixel, Shape& offsets) const {
    const Shape at = unravel(pixel, output_size_);
    Shape partial = {0};
    Shape next;
    for (size_t axis = 0; axis < at.size(); ++axis) {
      next.clear();
      for (const int64_t outer : partial) {
        for (int64_t tap = 0; tap < kernel_[axis]; ++tap) {
          const int64_t x = source_of(axis, at[axis], tap);
          next.push_back(outer < 0 || x < 0 ? -1
                                            : outer * input_size_[axis] + x);
        }
      }
      partial.swap(next);
    }
    offsets.insert(offsets.end(), partial.begin(), partial.end());
  }

  // `image` counts the groups of all images.
  void fill(int64_t image, int64_t located, const Shape& offsets,
            double* patch) const {
    const int64_t* taps = offsets.data() + located * taps_;
    const double* plane = input_.data<double>() + image * channels_ * plane_;
    for (int64_t channel = 0; channel < channels_; ++channel, plane += plane_) {
      for (int64_t tap = 0; tap < taps_; ++tap) {
        *patch++ = taps[tap] < 0 ? 0 : plane[taps[tap]];
      }
    }
  }

 private:
  void size_output() {
    for (Shape* list : {&options_.stride, &options_.padding, &options_.dilation,
                        &options_.output_padding}) {
      if (list->size() == 1) list->resize(kernel_.size(), list->front());
      if (list->size() != kernel_.size()) {
        throw InvalidCall("convolution: {} does not fit {} spatial axes",
                          to_string(*list), kernel_.size());
      }
    }
    for (size_t axis = 0; axis < kernel_.size(); ++axis) {
      const int64_t stride = options_.stride[axis];
      if (stride < 1) throw InvalidCall("convolution: stride is {}", stride);
      const int64_t reach = options_.dilation[axis] * (kernel_[axis] - 1) -
                            2 * options_.padding[axis];
      const int64_t last = input_size_[axis] - 1;
      output_size_.push_back(
          1 + (options_.transposed
                   ? last * stride + reach + options_.output_padding[axis]
                   : (last - reach) / stride));
    }
  }

  int64_t source_of(size_t axis, int64_t output, int64_t tap) const {
    const int64_t stride = options_.stride[axis];
    const int64_t shift =
        tap * options_.dilation[axis] - options_.padding[axis];
    int64_t x = output * stride + shift;
    if (options_.transposed) {
      x = (output - shift) % stride == 0 ? (output - shift) / stride : -1;
    }
    return x >= 0 && x < input_size_[axis] ? x : -1;
  }

  ConvolutionOptions options_;
  Shape input_size_;
  Shape kernel_;
  Shape output_size_;
  int64_t channels_;
  int64_t taps_;
  int64_t plane_;
  Tensor input_;
  Tensor filters_;
};

// What rounding each tap's part, and the running total, to `dtype` can cost.
double stored_taps_error(DType dtype, const Tensor& filter,
                         const std::vector<double>& patch, int64_t taps) {
  std::vector<double> parts(taps);
  for (int64_t i = 0; i < std::ssize(patch); ++i) {
    parts[i % taps] += filter.at(i) * patch[i];
  }
  double running = 0;
  double error = 0;
  for (const double part : parts) {
    if (part == 0) continue;
    running += part;
    const double step =
        stored_product_error(dtype, std::abs(part) + std::abs(running));
    if (step < 0) return step;
    error += step;
  }
  return error;
}

// [images * groups, outputs of a group, pixels]
Tensor convolve(const Patches& patches, int64_t images, DType sum_type) {
  const Tensor& filters = patches.filters();
  const int64_t groups = filters.dim(0);
  const int64_t pixels = element_count(patches.output_size());
  Tensor result =
      Tensor::empty(sum_type, {images * groups, filters.dim(1), pixels});
  constexpr int64_t kPixelsPerBlock = 192;
  parallel_for(pixels, kPixelsPerBlock, [&](int64_t first, int64_t end) {
    const int64_t count = end - first;
    Shape offsets;
    for (int64_t pixel = first; pixel < end; ++pixel) {
      patches.locate(pixel, offsets);
    }
    const int64_t grain = grain_for(count * patches.length());
    parallel_for(images * groups, grain, [&](int64_t image, int64_t last) {
      const Tensor block =
          Tensor::empty(DType::kF64, {count, patches.length()});
      for (; image < last; ++image) {
        for (int64_t i = 0; i < count; ++i) {
          patches.fill(image, i, offsets,
                       block.data<double>() + i * patches.length());
        }
        gemm(filters.select(0, image % groups), block.move_axis(0, 1),
             result.select(0, image).narrow(1, first, count));
      }
    });
  });
  return result;
}

}  // namespace

Estimate convolution(const Evaluator& evaluator, const Tensor& input,
                     const Tensor& weight, const Tensor& bias,
                     const ConvolutionOptions& options) {
  const DType dtype = input.dtype();
  if (!is_float(dtype)) throw Unsupported("convolution of {}", name_of(dtype));
  const auto patches = std::make_shared<Patches>(input, weight, options);
  const int64_t per_group = patches->filters().dim(1);
  const int64_t outputs = per_group * options.groups;
  const int64_t pixels = element_count(patches->output_size());
  const Tensor value =
      convolve(*patches, input.dim(0), evaluator.sum_type(dtype))
          .to(DType::kF64)
          .reshape(
              concatenate({input.dim(0), outputs}, patches->output_size()));
  evaluator.count(2.0 *
                  static_cast<double>(
                      (options.transposed
                           ? input.numel() * per_group
                           : value.numel() * input.dim(1) / options.groups)) *
                  static_cast<double>(
                      element_count(slice(weight.shape(), 2, weight.rank()))));
  const Tensor biases = bias.defined()
                            ? bias.reshape({outputs}).to(DType::kF64)
                            : Tensor::full(DType::kF64, {outputs}, 0);
  for (int64_t plane = 0; plane < input.dim(0) * outputs; ++plane) {
    for (double& x : std::span(value.data<double>() + plane * pixels, pixels)) {
      x += biases.data<double>()[plane % outputs];
    }
  }

  const Accumulation accumulation(evaluator, dtype,
                                  Accumulation::Unit::kMatrix);
  const auto budget = [=](int64_t position, double enough) {
    const int64_t plane = position / pixels;
    const int64_t output = plane % outputs;
    Shape offsets;
    patches->locate(position % pixels, offsets);
    std::vector<double> patch(patches->length());
    patches->fill(plane / per_group, 0, offsets, patch.data());
    const Sum sum{patches->length(), Run::of(patch.data()),
                  Run::in(patches->filters(), output * patches->length(), 1), 1,
                  biases.data<double>()[output]};
    const double summed = accumulation.budget(sum, enough);
    if (options.stores_taps && is_narrow_float(dtype) && summed >= 0) {
      const double taps =
          stored_taps_error(dtype, patches->filters().block(output, 1), patch,
                            std::ssize(offsets));
      return taps < 0 ? taps : summed + taps;
    }
    // cuDNN's result is stored first, and the bias added by a second kernel.
    const double stored =
        sum.addend == 0
            ? 0
            : stored_product_error(dtype, value.at(position) - sum.addend);
    return summed < 0 || stored < 0 ? Budget::kUndecided : summed + stored;
  };
  return {value, dtype,
          Budget::by_element(accumulation.relative_floor(patches->length()),
                             budget)};
}

}  // namespace optape
