#include "jobs/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace optape {
namespace {

// Each round has memory of its own and falls at another moment, so one round
// alone cannot tell how steady a time is.
constexpr int kFewestRounds = 3;
constexpr int kMostRounds = 40;
constexpr double kRoundNanoseconds = 5e7;

}  // namespace

Repeats Sampler::next() const {
  if (rounds_ < 0) return {2, is_cold_};
  if (rounds_ >= kFewestRounds &&
      (is_stable() || rounds_ >= kMostRounds || spent_ > 1e9 * max_seconds_))
    return {};
  const double fewest = estimate_ > 10 * kRoundNanoseconds ? 1 : 3;
  const double count =
      std::min(kRoundNanoseconds, 1e9 * max_seconds_ / kFewestRounds) /
      std::max(estimate_, 1.0);
  return {
      static_cast<int64_t>(std::clamp(count, fewest, is_cold_ ? 5.0 : 500.0)),
      is_cold_};
}

void Sampler::add(const Samples& round) {
  if (++rounds_ == 0) {
    estimate_ = std::ranges::min(round);
    return;
  }
  former_median_ = sorted_.empty() ? 0 : median();
  spent_ += std::reduce(round.begin(), round.end());
  sorted_.insert(sorted_.end(), round.begin(), round.end());
  std::ranges::sort(sorted_);
  estimate_ = median();
}

double Sampler::quantile(double share) const {
  const double place =
      std::clamp(share, 0.0, 1.0) * static_cast<double>(count() - 1);
  return std::lerp(sorted_[static_cast<size_t>(place)],
                   sorted_[static_cast<size_t>(std::ceil(place))],
                   place - std::floor(place));
}

bool Sampler::is_stable() const {
  // Whatever the distribution, its median lies between these quantiles 19 times
  // in 20.
  const double reach = 0.98 / std::sqrt(static_cast<double>(count()));
  return quantile(0.5 + reach) - quantile(0.5 - reach) <= 0.03 * median() &&
         std::abs(median() - former_median_) <= 0.01 * median();
}

}  // namespace optape
