#include "oracle/spread.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <mutex>
#include <numeric>
#include <set>

#include "core/text.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "kernels/screening.h"

namespace optape {
namespace {

// A kernel may round more often than its reference, so a deviation is this many
// times the root mean square of the runs' distances.
constexpr double kMargin = 1.5;
constexpr double kElementLimit = 8;
constexpr double kSliceLimit = 1.5;
constexpr int64_t kShortestSlice = 64;

// An element that some run left without a value, or that is not the same whole
// number in all runs; and one whose actual value some run had.
constexpr uint8_t kUnsure = 1;
constexpr uint8_t kSeen = 2;

constexpr int64_t kChunk = 1024;

// Calls `body(first position, values)` for each chunk, and combines what it
// returns in a fixed order.
template <typename Body, typename Combine>
auto over_chunks(const Tensor& x, const Body& body, const Combine& combine) {
  using Result = decltype(body(0, std::span<const double>()));
  const int64_t grain = grain_for(1);
  std::vector<Result> parts((x.numel() + grain - 1) / grain);
  const bool is_ready = x.dtype() == DType::kF64 && x.is_contiguous();
  parallel_for(x.numel(), grain, [&](int64_t begin, int64_t end) {
    std::array<double, kChunk> chunk;
    Result& part = parts[begin / grain];
    for (; begin < end; begin += kChunk) {
      const int64_t count = std::min(kChunk, end - begin);
      if (!is_ready) x.read(begin, count, DType::kF64, chunk.data());
      const double* values = is_ready ? x.data<double>() + begin : chunk.data();
      part = combine(part, body(begin, std::span(values, count)));
    }
  });
  return std::accumulate(parts.begin(), parts.end(), Result(), combine);
}

// The largest of one quantity and the sum of another.
struct MaxAndSum {
  double max = 0;
  double sum = 0;

  static MaxAndSum combine(MaxAndSum a, MaxAndSum b) {
    return {std::max(a.max, b.max), a.sum + b.sum};
  }
};

double finite_or_zero(double x) { return std::abs(x) < INFINITY ? x : 0; }

// Positive where `error` makes `exact` larger in size.
double outward(double error, double exact) {
  return exact > 0 ? error : (exact < 0 ? -error : 0);
}

double median_of(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// For each axis, the root mean square of each slice along it; and last, of the
// whole. Slices that are too short to say anything are left out.
std::vector<std::vector<double>> slice_scores(const std::vector<float>& squares,
                                              const Shape& shape) {
  const int64_t total = std::ssize(squares);
  std::vector<std::vector<double>> scores(shape.size() + 1);
  if (total < kShortestSlice) return scores;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    scores[axis].resize(shape[axis]);
  scores.back().resize(1);
  const int64_t length = shape.back();
  Shape index(shape.size());
  for (int64_t start = 0; start < total; start += length) {
    double* columns = scores[shape.size() - 1].data();
    double row = 0;
    for (int64_t i = 0; i < length; ++i) {
      columns[i] += squares[start + i];
      row += squares[start + i];
    }
    scores.back()[0] += row;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
      scores[axis][index[axis]] += row;
    for (size_t axis = shape.size() - 1; axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
  for (std::vector<double>& group : scores) {
    const int64_t size = total / std::ssize(group);
    if (size < kShortestSlice || (size == total && &group != &scores.back()))
      group.clear();
    for (double& sum : group) sum = std::sqrt(sum / static_cast<double>(size));
  }
  return scores;
}

// Elements whose exact values are equal were probably computed alike, and err
// alike. So a slice of one value many times is held to an element's limit.
double allowance_for_repeats(const Tensor& slice) {
  std::set<double> distinct;
  for (int64_t i = 0; i < slice.numel(); ++i) {
    distinct.insert(finite_or_zero(slice.at(i)));
    if (std::ssize(distinct) == kShortestSlice) return 0;
  }
  const double least = 1 / std::sqrt(kShortestSlice);
  return (kElementLimit - kSliceLimit) *
         (1 / std::sqrt(distinct.size()) - least) / (1 - least);
}

bool has_equal_bytes(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.is_contiguous() && b.is_contiguous() &&
         std::memcmp(a.data(), b.data(), a.byte_count()) == 0;
}

}  // namespace

Spread::Spread(const Tensor& exact, DType dtype, const Tensor& actual,
               const Resolution& resolution)
    : exact_(exact),
      dtype_(is_integral(dtype) ||
                     is_complex(exact.dtype()) != is_complex(dtype)
                 ? exact.dtype()
                 : dtype),
      resolution_(resolution) {
  if (actual.defined()) {
    actual_ = actual.as_real();
    is_settled_ = actual.shape() != exact.shape() || exact.numel() == 0 ||
                  info(actual.dtype()).kind != info(dtype_).kind ||
                  has_equal_bytes(exact, actual);
  }
  if (is_settled_ || is_integral(dtype_)) return;
  exact_ = exact.to(is_complex(dtype_) ? DType::kC128 : DType::kF64);
  reals_ = exact_.as_real();
  const MaxAndSum sizes = over_chunks(
      reals_,
      [](int64_t, std::span<const double> values) {
        double sum = 0;
        for (const double x : values) sum += finite_or_zero(std::abs(x));
        return MaxAndSum{largest_magnitude(values), sum};
      },
      MaxAndSum::combine);
  scale_ = 1 / std::max(sizes.max, 0x1p-126);
  total_size_ = sizes.sum;
  update_floors();
}

// An element may by chance have moved little in all runs, so none counts as
// less than half the typical one, in absolute and in relative terms.
void Spread::update_floors() {
  constexpr int64_t kSamples = 1024;
  std::vector<double> sizes;
  std::vector<double> absolute;
  std::vector<double> relative;
  const int64_t total = reals_.numel();
  for (int64_t i = 0; i < total; i += (total / kSamples) | 1) {
    const double size = finite_or_zero(std::abs(reals_.data<double>()[i]));
    if (size > 0) sizes.push_back(size);
    // Zeros that stay zero say nothing. Other elements that do not move count,
    // or the few whose choices flip would set the floor of all.
    if (!squares_.defined() || !(squares_.data<double>()[i] > 0 || size > 0))
      continue;
    absolute.push_back(kMargin / scale_ *
                       std::sqrt(squares_.data<double>()[i] / kRoundingRuns));
    if (size > 0) relative.push_back(absolute.back() / size);
  }
  const DType stored = real_part(dtype_);
  const bool is_f64 = stored == DType::kF64;
  const double working = is_f64 ? 0x1p-51 : 0x1p-24;
  const double storing = size_of(stored) == 2 ? unit_roundoff(stored) : 0;
  // Kernels may flush what is subnormal in their arithmetic.
  const double tiny = is_f64 ? 0x1p-1022 : 0x1p-126;
  absolute_floor_ = std::max({absolute_floor_, median_of(absolute) / 2, tiny,
                              1e-150 / scale_, storing / 256 * median_of(sizes),
                              stored == DType::kF16 ? 0x1p-26 : 0.0});
  relative_floor_ =
      std::max({relative_floor_, working, storing / 8,
                std::min(median_of(relative) / 2,
                         2 * std::max(working, resolution_.coarsest_unit))});
}

inline double Spread::variance_at(int64_t i, bool with_held_out) const {
  const double floor =
      scale_ * std::max(absolute_floor_,
                        relative_floor_ * std::abs(reals_.data<double>()[i]));
  double variance = 0;
  if (squares_.defined()) variance = squares_.data<double>()[i] / kRoundingRuns;
  if (with_held_out && held_out_squares_.defined()) {
    variance =
        std::max(variance, held_out_squares_.data<double>()[i] / kHeldOutRuns);
  }
  return std::max(floor * floor, kMargin * kMargin * variance);
}

// Several choices may flip at once, in a way that no run had.
inline double Spread::jump_at(int64_t i) const {
  if (!lowest_.defined()) return 0;
  return 1.25 *
         std::max(-lowest_.data<double>()[i], highest_.data<double>()[i]);
}

void Spread::mark(int64_t i, uint8_t flag) { flags_[i] |= flag; }

// Returns by what share the run as a whole is larger than the exact value.
double Spread::accumulate(const Tensor& run, Tensor& squares) const {
  const bool is_first = !squares.defined();
  if (is_first) squares = Tensor::empty(DType::kF64, reals_.shape());
  const double sum = over_chunks(
      run,
      [&](int64_t first, std::span<const double> values) {
        const double* exact = reals_.data<double>() + first;
        double* own = squares.data<double>() + first;
        double part = 0;
        for (size_t i = 0; i < values.size(); ++i) {
          const double error = finite_or_zero(values[i] - exact[i]);
          const double scaled = std::min(std::abs(error) * scale_, 1e100);
          own[i] = (is_first ? 0 : own[i]) + scaled * scaled;
          part += outward(error, exact[i]);
        }
        return part;
      },
      std::plus());
  return total_size_ > 0 ? sum / total_size_ : 0;
}

Spread::Survey Spread::survey(const Tensor& values, Extent extent) const {
  const bool with_held_out = extent != Extent::kWithoutHeldOut;
  std::atomic<int64_t> unexplained = 0;
  std::mutex outliers_mutex;
  std::atomic<bool> is_outside = false;
  const DTypeInfo& type = info(real_part(dtype_));
  const StorageRounding rounding{std::ldexp(0.5, -type.fraction_bits),
                                 std::ldexp(1.0, type.min_exponent)};
  // Whether no number of runs can change the ruling on an element.
  const auto is_beyond_runs = [&](double actual, double exact) {
    return !std::isfinite(exact) ||
           (std::abs(exact) > type.max && !(std::abs(actual) < type.max));
  };
  Survey found;
  found.squares.resize(values.numel());
  const auto limit = static_cast<float>(kElementLimit * kElementLimit);
  const MaxAndSum totals = over_chunks(
      values,
      [&](int64_t first, std::span<const double> chunk) {
        MaxAndSum part;
        if (extent == Extent::kUntilOutside && is_outside) return part;
        int64_t outside = 0;
        double largest = 0;
        for (int64_t i = first; i < first + std::ssize(chunk); ++i) {
          const double exact = reals_.data<double>()[i];
          const double actual = chunk[i - first];
          if (is_beyond_runs(actual, exact)) continue;
          const double jump = jump_at(i);
          const double excess =
              std::max(rounding.excess(actual, exact) - jump, 0.0) * scale_;
          const double square = excess * excess / variance_at(i, with_held_out);
          // An unsure element that is within its budget still shows its share
          // of an error that many have.
          if (!(square <= limit) && !flags_.empty() && flags_[i] != 0) continue;
          part.max = std::max(part.max, std::isnan(square) ? INFINITY : square);
          found.squares[i] =
              square < limit ? static_cast<float>(square) : limit;
          if (!(square <= limit)) {
            ++outside;
            largest = std::max(largest, finite_or_zero(excess) / scale_);
          }
          // The judge holds an error of a tenth of the largest value undecided.
          if (!(square <= limit) || excess > 0.1) ++unexplained;
          const double error = finite_or_zero(actual - exact);
          part.sum += outward(error - std::clamp(error, -jump, jump), exact);
        }
        if (outside == 0) return part;
        is_outside = true;
        const std::scoped_lock lock(outliers_mutex);
        found.outside += outside;
        found.largest_outlier = std::max(found.largest_outlier, largest);
        return part;
      },
      MaxAndSum::combine);
  found.worst = std::sqrt(totals.max);
  found.unexplained = unexplained;
  found.scale_error = total_size_ > 0 ? totals.sum / total_size_ : 0;
  return found;
}

// The elements of a slice may share a rounding, as a row of a norm shares its
// scale, and then the slice's score varies far more than its length suggests.
void Spread::calibrate(const Tensor& run) {
  const Survey found = survey(run, Extent::kWithoutHeldOut);
  held_out_outlier_ = std::max(held_out_outlier_, found.largest_outlier);
  const auto scores = slice_scores(found.squares, reals_.shape());
  calibrations_.resize(scores.size());
  for (size_t group = 0; group < scores.size(); ++group) {
    Calibration& own = calibrations_[group];
    for (const double score : scores[group]) {
      own = {own.count + 1, own.sum + score, own.squares + score * score,
             std::max(own.highest, score)};
    }
  }
}

std::string Spread::shared_error(const Survey& found) const {
  const DTypeInfo& type = info(real_part(dtype_));
  // A constant that is rounded to the coarsest type scales all elements alike.
  const double floor =
      std::max({resolution_.coarsest_unit, unit_roundoff(type.dtype),
                16 * (type.dtype == DType::kF64 ? 0x1p-51 : 0x1p-24)}) +
      std::max(spacing(type.dtype, 0), absolute_floor_ * 0x1p-20) *
          static_cast<double>(reals_.numel()) / total_size_;
  const double chance = std::sqrt(std::max(
      scale_squares_ / kRoundingRuns, held_out_scale_squares_ / kHeldOutRuns));
  const double scale_limit =
      std::hypot(floor, kElementLimit * kMargin * chance);
  if (reals_.numel() >= kShortestSlice &&
      std::abs(found.scale_error) > scale_limit) {
    return fmt::format(
        "is {:.2g}% too {} as a whole, and rounding explains {:.2g}%",
        100 * std::abs(found.scale_error),
        found.scale_error > 0 ? "large" : "small", 100 * scale_limit);
  }
  if (found.worst <= kSliceLimit) return {};
  auto scores = slice_scores(found.squares, reals_.shape());
  for (size_t group = scores.size(); group-- > 0;) {
    if (scores[group].empty()) continue;
    double limit = kSliceLimit;
    if (!calibrations_.empty()) {
      const Calibration& own = calibrations_[group];
      const double mean = own.sum / own.count;
      const double deviation =
          std::sqrt(std::max(own.squares / own.count - mean * mean, 0.0));
      limit = std::max(
          {limit, mean + kElementLimit * deviation, kMargin * own.highest});
    }
    const auto allowance = [&](int64_t index) {
      const auto axis = static_cast<int64_t>(group);
      return allowance_for_repeats(
          axis < reals_.rank() ? reals_.select(axis, index) : reals_);
    };
    for (int64_t i = 0; i < std::ssize(scores[group]); ++i) {
      double& score = scores[group][i];
      if (score > limit && score <= limit + allowance(i)) score = 0;
    }
    const auto worst = std::ranges::max_element(scores[group]);
    if (*worst <= limit) continue;
    limit += allowance(worst - scores[group].begin());
    Words place(reals_.rank(), ":");
    if (group < place.size())
      place[group] = std::to_string(worst - scores[group].begin());
    return fmt::format(
        "is off throughout [{}], by {:.2g} standard deviations of its rounding "
        "error on average, and the limit is {:.2g}",
        join(place, ", "), *worst, limit);
  }
  return {};
}

void Spread::add_integers(const Tensor& run) {
  const Tensor values = run.to(DType::kI64);
  const Tensor exact = exact_.to(DType::kI64);
  for (int64_t i = 0; i < values.numel(); ++i) {
    const int64_t value = values.data<int64_t>()[i];
    if (value == exact.data<int64_t>()[i]) continue;
    flags_.resize(values.numel());
    mark(i,
         actual_.defined() && actual_.integer_at(i) == value ? kSeen : kUnsure);
  }
}

bool Spread::add(RunKind kind, const Tensor& run, bool has_overflowed) {
  if (!run.defined() || run.shape() != exact_.shape()) return false;
  if (is_integral(dtype_)) {
    add_integers(run);
    return true;
  }
  const Tensor values = run.as_real();
  if (kind == RunKind::kRounding) {
    scale_squares_ += std::pow(accumulate(values, squares_), 2);
    update_floors();
    return true;
  }
  if (kind == RunKind::kHeldOut) {
    calibrate(values);
    held_out_scale_squares_ +=
        std::pow(accumulate(values, held_out_squares_), 2);
    return true;
  }
  flags_.resize(values.numel());
  if (kind == RunKind::kOtherSide && !lowest_.defined()) {
    lowest_ = Tensor::full(DType::kF64, reals_.shape(), 0);
    highest_ = lowest_.clone();
  }
  const auto note = [&](int64_t first, std::span<const double> chunk) {
    for (int64_t i = first; i < first + std::ssize(chunk); ++i) {
      const double exact = reals_.data<double>()[i];
      const double error = chunk[i - first] - exact;
      if (!std::isfinite(exact)) {
        if (kind == RunKind::kOtherSide && std::isfinite(chunk[i - first]))
          mark(i, kUnsure);
      } else if (!std::isfinite(error) ||
                 (has_overflowed && std::abs(error) > std::abs(exact) / 2)) {
        mark(i, kUnsure);
      } else if (kind == RunKind::kOtherSide) {
        lowest_.data<double>()[i] = std::min(lowest_.data<double>()[i], error);
        highest_.data<double>()[i] =
            std::max(highest_.data<double>()[i], error);
      }
    }
    return 0;
  };
  over_chunks(values, note, std::plus());
  return true;
}

void Spread::set_deviations(const Tensor& deviations) {
  if (!reals_.defined()) return;
  squares_ = deviations.to(DType::kF64).clone();
  double total = 0;
  for (double& x : std::span(squares_.data<double>(), squares_.numel())) {
    total += x;
    x = kRoundingRuns * std::pow(x * scale_, 2);
  }
  // Nothing says how much of the error the elements share.
  scale_squares_ = total_size_ > 0
                       ? kRoundingRuns * std::pow(total / total_size_ / 4, 2)
                       : 0;
  calibrations_.assign(reals_.rank() + 1, {1, 0, 0, 2});
  update_floors();
}

bool Spread::needs_more_runs() {
  if (is_settled_ || !actual_.defined()) return !is_settled_;
  if (is_integral(dtype_)) {
    const Tensor actual = actual_.to(DType::kI64);
    const Tensor exact = exact_.to(DType::kI64);
    for (int64_t i = 0; i < exact.numel(); ++i) {
      if (actual.data<int64_t>()[i] != exact.data<int64_t>()[i] &&
          (flags_.empty() || (flags_[i] & kSeen) == 0))
        return true;
    }
    is_settled_ = true;
    return false;
  }
  const Survey found = survey(actual_, Extent::kUntilOutside);
  is_settled_ = found.worst <= kElementLimit &&
                (found.unexplained == 0 || !minds_gross_errors_) &&
                shared_error(found).empty();
  return !is_settled_;
}

bool Spread::is_far_off() const {
  if (!reals_.defined() || !actual_.defined()) return false;
  const Survey found = survey(actual_);
  return found.worst > 8 * kElementLimit && found.outside > reals_.numel() / 4;
}

bool Spread::has_unexplained_overflow() const {
  return reals_.defined() && actual_.defined() &&
         std::isinf(survey(actual_).worst);
}

bool Spread::has_few_unexplained() const {
  if (!reals_.defined() || !actual_.defined()) return false;
  const int64_t count = survey(actual_).unexplained;
  return count > 0 && count <= 8 + reals_.numel() / 1000;
}

double Spread::typical_budget() const {
  return kElementLimit * absolute_floor_;
}

// Some errors are rare but large, as when rounding makes a norm's inputs equal.
// Each held-out run is a right kernel. If one of them left its budgets, an
// outlier of about that size proves nothing.
double Spread::outlier_limit() const { return 2 * held_out_outlier_; }

double Spread::budget_at(int64_t i, double enough) const {
  const uint8_t flags = flags_.empty() ? 0 : flags_[i];
  if (is_integral(dtype_)) {
    if ((flags & kSeen) != 0) return std::abs(actual_.at(i) - exact_.at(i)) + 1;
    return flags != 0 ? Budget::kUndecided : 0;
  }
  const double exact = reals_.data<double>()[i];
  if (!std::isfinite(exact)) {
    const bool is_trusted = std::isnan(exact) ? resolution_.trusts_nan
                                              : resolution_.trusts_infinity;
    return is_trusted && flags == 0 ? 0 : Budget::kUndecided;
  }
  const double budget =
      kElementLimit * std::sqrt(variance_at(i)) / scale_ + jump_at(i);
  // Terms that overflow on the way to such a value give NaN, or either
  // infinity.
  const bool overflows =
      std::abs(exact) > info(real_part(dtype_)).max && std::isinf(enough);
  const bool is_unsure = flags != 0 || overflows || enough <= outlier_limit();
  return is_unsure && !(enough <= budget) ? Budget::kUndecided : budget;
}

// The element on either side of the choices that can flip.
Alternatives Spread::sides_at(int64_t i) const {
  if (!lowest_.defined() || flags_[i] != 0 || jump_at(i) == 0) return {};
  const double exact = reals_.data<double>()[i];
  const double budget = kElementLimit * std::sqrt(variance_at(i)) / scale_;
  Alternatives sides = {{exact, budget},
                        {exact + lowest_.data<double>()[i], budget},
                        {exact + highest_.data<double>()[i], budget}};
  // Like an overflow, an outlier by chance is legal but shows nothing.
  if (held_out_outlier_ > 0)
    sides.push_back(
        Alternative::by_overflow(exact, outlier_limit() + jump_at(i)));
  return sides;
}

Estimate Spread::estimate() {
  Estimate estimate{exact_, dtype_};
  if (!reals_.defined() && flags_.empty()) return estimate;
  const std::shared_ptr<const Spread> self = shared_from_this();
  estimate.budget = Budget::by_element(
      relative_floor_ * kElementLimit,
      [self](int64_t i, double enough) { return self->budget_at(i, enough); });
  if (!reals_.defined()) return estimate;
  // The judge looks at a gross error itself, even within the budget.
  estimate.budget.absolute_floor = std::min(typical_budget(), largest() / 10);
  estimate.budget.alternatives = [self](int64_t i) {
    return self->sides_at(i);
  };
  estimate.shared_error = [self](const Tensor& actual) {
    if (self->is_settled_ && actual.data() == self->actual_.data())
      return std::string();
    return self->shared_error(self->survey(actual));
  };
  return estimate;
}

}  // namespace optape
