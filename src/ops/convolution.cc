#include "ops/convolution.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "core/error.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"
#include "ops/matmul.h"
#include "ops/rounding.h"
#include "ops/transform_budget.h"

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

  // Null unless it is a convolution that cuDNN can compute by a transform.
  std::shared_ptr<TransformBudget> transform_budget(double factor_unit) const {
    const Shape ones = {1, 1};
    if (options_.stride != ones || options_.dilation != ones || taps_ == 1 ||
        filters_.dtype() == DType::kBF16)
      return nullptr;
    const Shape shape = {filters_.dim(0) * filters_.dim(1), channels_};
    return std::make_shared<TransformBudget>(
        input_, filters_.reshape(concatenate(shape, kernel_)), factor_unit);
  }

  // The first row and column of the input that a pixel of it reads.
  std::array<int64_t, 2> corner_of(int64_t pixel) const {
    const Shape at = unravel(pixel, output_size_);
    const auto first = [&](size_t axis) {
      const int64_t padding = options_.padding[axis];
      return at[axis] +
             (options_.transposed ? padding - kernel_[axis] + 1 : -padding);
    };
    return {first(0), first(1)};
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

// What a kernel rounds to the result's type before the result itself.
struct Stored {
  double error = 0;
  double largest = 0;
};

// Each tap's part, and the running total.
Stored stored_taps(DType dtype, const Tensor& filter,
                   const std::vector<double>& patch, int64_t taps) {
  std::vector<double> parts(taps);
  for (int64_t i = 0; i < std::ssize(patch); ++i) {
    parts[i % taps] += filter.at(i) * patch[i];
  }
  double running = 0;
  double error = 0;
  double reach = 0;
  for (const double part : parts) {
    if (part == 0) continue;
    running += part;
    error += stored_product_error(dtype, std::abs(part) + std::abs(running));
    reach = std::max({reach, std::abs(part), std::abs(running)});
  }
  return {error, reach};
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

// The budget of each element of a convolution.
struct ConvolutionBudget {
  Accumulation accumulation;
  std::shared_ptr<Patches> patches;
  Tensor biases;
  Tensor value;
  DType dtype;
  bool stores_taps;
  std::shared_ptr<TransformBudget> transform;

  // One element's sum, which points into its patch.
  struct Element {
    std::vector<double> patch;
    Sum sum;
    Stored stored;
  };

  void describe(int64_t position, Element& element) const {
    const int64_t pixels = element_count(patches->output_size());
    const int64_t plane = position / pixels;
    const int64_t output = plane % biases.numel();
    const Tensor& filters = patches->filters();
    Shape offsets;
    patches->locate(position % pixels, offsets);
    element.patch.resize(patches->length());
    patches->fill(plane / filters.dim(1), 0, offsets, element.patch.data());
    const double bias = biases.data<double>()[output];
    element.sum = {patches->length(), Run::of(element.patch.data()),
                   Run::in(filters, output * patches->length(), 1), 1, bias};
    if (!is_narrow_float(dtype)) return;
    const double product = value.at(position) - bias;
    if (stores_taps) {
      element.stored = stored_taps(dtype, filters.block(output, 1),
                                   element.patch, std::ssize(offsets));
    } else if (bias != 0 && std::isfinite(product)) {
      // cuDNN's result is stored first, and the bias added by a second kernel.
      element.stored = {stored_product_error(dtype, product),
                        std::abs(product)};
    }
  }

  double transform_error(int64_t position) const {
    if (transform == nullptr) return 0;
    const int64_t pixels = element_count(patches->output_size());
    const int64_t plane = position / pixels;
    return transform->at(plane / patches->filters().dim(1),
                         plane % biases.numel(),
                         unravel(position % pixels, patches->output_size()),
                         patches->corner_of(position % pixels));
  }

  double operator()(int64_t position, double enough) const {
    Element element;
    describe(position, element);
    const double summed = accumulation.budget(element.sum, enough);
    if (summed < 0 || element.stored.largest > info(dtype).max)
      return Budget::kUndecided;
    const double direct = summed + element.stored.error;
    return direct >= enough ? direct : direct + transform_error(position);
  }

  Alternatives operator()(int64_t position) const {
    Element element;
    describe(position, element);
    return accumulation.alternatives(
        element.sum, value.at(position),
        element.stored.largest > 0 ? dtype : DType::kF64,
        element.stored.error + transform_error(position));
  }
};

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
  const Shape shape =
      concatenate({input.dim(0), outputs}, patches->output_size());
  // An empty result may have axes that are far too long to walk.
  if (element_count(shape) == 0)
    return Estimate::exact(Tensor::empty(dtype, shape));
  const Tensor value =
      convolve(*patches, input.dim(0), evaluator.sum_type(dtype))
          .to(DType::kF64)
          .reshape(shape);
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

  const Accumulation accumulation(evaluator, dtype, {.uses_matrix_unit = true});
  const ConvolutionBudget of{
      accumulation,
      patches,
      biases,
      value,
      dtype,
      options.stores_taps,
      options.may_transform
          ? patches->transform_budget(accumulation.factor_unit())
          : nullptr};
  Budget budget =
      Budget::by_element(accumulation.relative_floor(patches->length()), of);
  budget.alternatives = of;
  return {value, dtype, budget};
}

}  // namespace optape
