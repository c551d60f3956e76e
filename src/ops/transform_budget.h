#pragma once

#include <array>
#include <vector>

#include "core/tensor.h"

namespace optape {

// What a 2-D convolution of stride 1 may lose to Winograd's or Fourier's
// transform. Both compute many outputs from the same large sums, so each output
// errs with the size of the input around it, even if its own terms are zero.
class TransformBudget {
 public:
  // `input` is contiguous f64 [N, C, H, W], and `filters` are [O, C / groups,
  // height, width] in the type of the call. `factor_unit` is what narrowing to
  // tf32 may cost a factor, or 0.
  TransformBudget(Tensor input, Tensor filters, double factor_unit);

  // `image` counts the groups of all images. `corner` is the first row and
  // column of the input that the output `pixel` reads, and may lie in the
  // padding.
  double at(int64_t image, int64_t output, const Shape& pixel,
            std::array<int64_t, 2> corner) const;

 private:
  double mean_square_near(int64_t plane, std::array<int64_t, 2> corner) const;

  Tensor input_;
  Tensor filters_;
  std::vector<double> mean_squares_;  // Of each plane of the input.
  double of_winograd_ = 0;
  double of_fourier_;
};

}  // namespace optape
