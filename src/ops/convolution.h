#pragma once

#include "ops/estimate.h"

namespace optape {

// Each list has one entry for each spatial axis, or one for all.
struct ConvolutionOptions {
  Shape stride = {1};
  Shape padding = {0};
  Shape dilation = {1};
  bool transposed = false;
  Shape output_padding = {0};
  int64_t groups = 1;
  // Each tap's sum over channels may be stored, and added to the stored result.
  bool stores_taps = false;
  // A kernel may use Winograd's or Fourier's transform, as cuDNN does.
  bool may_transform = false;
};

// PyTorch's convolution: input [N, C, ...] and weight [O, C / groups, ...], or
// [C, O / groups, ...] where transposed. `bias` may be undefined.
Estimate convolution(const Evaluator& evaluator, const Tensor& input,
                     const Tensor& weight, const Tensor& bias,
                     const ConvolutionOptions& options);

}  // namespace optape
