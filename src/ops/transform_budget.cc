#include "ops/transform_budget.h"

#include <algorithm>
#include <cmath>

#include "kernels/rows.h"

namespace optape {
namespace {

// Winograd's F(4x4, 3x3) is the least accurate form in common use. Its three
// matrices enlarge the rounding of what it transforms by these factors along
// each axis, by the output's place within its tile.
constexpr int64_t kTile = 4;
constexpr std::array<double, kTile> kGrowthInTile = {1.8, 1.7, 2.4, 5.6};
// That gives ten standard deviations, since a sum over few channels is far from
// normal.
constexpr double kWinogradGrowth = 6;
constexpr double kFourierGrowth = 8;

double mean_square(const double* first, int64_t count) {
  const double sum = sum_of_squares({first, static_cast<size_t>(count)}, 0);
  return std::isfinite(sum) && count > 0 ? sum / static_cast<double>(count) : 0;
}

}  // namespace

TransformBudget::TransformBudget(Tensor input, Tensor filters,
                                 double factor_unit)
    : input_(std::move(input)), filters_(std::move(filters)) {
  const int64_t pixels = input_.dim(2) * input_.dim(3);
  for (int64_t start = 0; start < input_.numel(); start += pixels)
    mean_squares_.push_back(mean_square(input_.data<double>() + start, pixels));
  const DType dtype = filters_.dtype();
  const int64_t channels = filters_.dim(1);
  // The transforms round a few times, and so does the sum over channels.
  const double arithmetic =
      unit_roundoff(dtype == DType::kF64 ? dtype : DType::kF32) *
      (4 + std::sqrt(static_cast<double>(channels)));
  of_fourier_ = kFourierGrowth * arithmetic;
  const Shape kernel = slice(filters_.shape(), 2, 4);
  if (channels > 1 && (kernel == Shape{3, 3} || kernel == Shape{5, 5})) {
    // Truncation spreads its errors as widely as rounding to nearest does.
    const double stored =
        dtype == DType::kF16 ? unit_roundoff(dtype) : factor_unit / 2;
    of_winograd_ = kWinogradGrowth * (arithmetic + stored);
  }
}

// Over all that a tile with this output in it can read.
double TransformBudget::mean_square_near(int64_t plane,
                                         std::array<int64_t, 2> corner) const {
  const auto reach = [&](int64_t axis) {
    const int64_t size = input_.dim(2 + axis);
    const int64_t start = corner.at(axis);
    return std::pair(std::clamp<int64_t>(start - kTile + 1, 0, size),
                     std::clamp<int64_t>(
                         start + filters_.dim(2 + axis) + kTile - 1, 0, size));
  };
  const auto [top, bottom] = reach(0);
  const auto [left, right] = reach(1);
  double total = 0;
  for (int64_t row = top; row < bottom; ++row) {
    const int64_t start = (plane * input_.dim(2) + row) * input_.dim(3) + left;
    total += mean_square(input_.data<double>() + start, right - left) /
             static_cast<double>(bottom - top);
  }
  return total;
}

double TransformBudget::at(int64_t image, int64_t output, const Shape& pixel,
                           std::array<int64_t, 2> corner) const {
  const int64_t channels = filters_.dim(1);
  const Tensor filter = filters_.select(0, output).to(DType::kF64);
  const int64_t taps = filters_.dim(2) * filters_.dim(3);
  double near = 0;
  double overall = 0;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t plane = image * channels + channel;
    const double weight =
        static_cast<double>(taps) *
        mean_square(filter.data<double>() + channel * taps, taps);
    overall += weight * mean_squares_[plane];
    if (of_winograd_ > 0) near += weight * mean_square_near(plane, corner);
  }
  // Larger filters have other tiles, and get a middling factor everywhere.
  const double growth = filters_.dim(2) == 3
                            ? kGrowthInTile.at(pixel[0] % kTile) *
                                  kGrowthInTile.at(pixel[1] % kTile)
                            : kGrowthInTile.front() * kGrowthInTile.back();
  return std::max(of_winograd_ * growth * std::sqrt(near),
                  of_fourier_ * std::sqrt(overall));
}

}  // namespace optape
