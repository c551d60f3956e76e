#include "jobs/diff/distance.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/text.h"
#include "tape/hash.h"

namespace optape {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool has_same_bits(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() &&
         (a.numel() == 0 ||
          std::memcmp(a.contiguous().data(), b.contiguous().data(),
                      a.byte_count()) == 0);
}

class Tally {
 public:
  Tally(DType a, DType b, bool keeps_examples)
      : keeps_examples_(keeps_examples),
        // Each type has a lowest number of its own to mask with.
        mask_(a == b ? -info(DType::kBF16).max
                     : -std::min({info(a).max, info(b).max, 1e38}) * 0.99) {
    for (const DType dtype : {a, b}) {
      if (is_float(dtype))
        tiny_ = std::max(tiny_, std::ldexp(1.0, info(dtype).min_exponent));
      else
        mask_ = -kInfinity;
    }
  }

  void add(double x, double y) {
    if (x <= mask_ && y <= mask_) return;
    const double size = std::max(std::abs(x), std::abs(y));
    const bool is_finite = std::isfinite(x) && std::isfinite(y);
    if (is_finite) {
      squares_ += size * size;
      result_.magnitude = std::max(result_.magnitude, size);
    }
    if (x == y || (std::isnan(x) && std::isnan(y))) return;
    ++result_.differing;
    if (keeps_examples_ && result_.examples.size() < Distance::kMostExamples)
      result_.examples.emplace_back(x, y);
    const double gap = is_finite ? std::abs(x - y) : kInfinity;
    result_.unequal_non_finite += is_finite ? 0 : 1;
    result_.one_sided_nans += std::isnan(x) || std::isnan(y) ? 1 : 0;
    gaps_ += is_finite ? gap * gap : 0;
    result_.largest = std::max(result_.largest, gap);
    result_.largest_relative =
        std::max(result_.largest_relative,
                 is_finite ? gap / std::max(size, tiny_) : gap);
  }

  // The same for many elements. Most blocks have only ordinary numbers, and
  // are summed without a branch, since half of their elements may differ.
  void add(std::span<const double> x, std::span<const double> y) {
    constexpr size_t kLanes = 8;
    using Lanes = std::array<double, kLanes>;
    Lanes squares{};
    Lanes gaps{};
    Lanes differing{};
    Lanes largest{};
    Lanes magnitude{};
    Lanes relative{};
    const bool may_be_plain = !keeps_examples_ && x.size() % kLanes == 0;
    for (size_t i = 0; may_be_plain && i < x.size(); i += kLanes) {
      for (size_t j = 0; j < kLanes; ++j) {
        const double gap = std::abs(x[i + j] - y[i + j]);
        const double size = std::max(std::abs(x[i + j]), std::abs(y[i + j]));
        squares[j] += size * size;
        gaps[j] += gap * gap;
        differing[j] += gap != 0 ? 1 : 0;
        largest[j] = std::max(largest[j], gap);
        magnitude[j] = std::max(magnitude[j], size);
        relative[j] = std::max(relative[j], gap / std::max(size, tiny_));
      }
    }
    const auto sum = [](const Lanes& lanes) {
      return std::reduce(lanes.begin(), lanes.end());
    };
    if (!may_be_plain || !std::isfinite(sum(gaps)) ||
        std::ranges::max(magnitude) >= -mask_) {
      for (size_t i = 0; i < x.size(); ++i) add(x[i], y[i]);
      return;
    }
    squares_ += sum(squares);
    gaps_ += sum(gaps);
    result_.differing += static_cast<int64_t>(sum(differing));
    result_.largest = std::max(result_.largest, std::ranges::max(largest));
    result_.magnitude =
        std::max(result_.magnitude, std::ranges::max(magnitude));
    result_.largest_relative =
        std::max(result_.largest_relative, std::ranges::max(relative));
  }

  Distance finish() {
    result_.is_identical = false;
    const double relative = gaps_ > 0 ? std::sqrt(gaps_ / squares_) : 0;
    result_.relative =
        result_.unequal_non_finite > 0 || std::isnan(relative) ? 1 : relative;
    return result_;
  }

 private:
  bool keeps_examples_;
  double mask_;
  double tiny_ = 0;
  double squares_ = 0;
  double gaps_ = 0;
  Distance result_;
};

// Equal for equal elements; 0 where they are not known unread.
uint64_t identity_of(const TensorValue& tensor) {
  if (tensor.digest == 0) return 0;
  const Shape layout = concatenate(concatenate(tensor.shape, tensor.strides),
                                   {static_cast<int64_t>(tensor.dtype)});
  return checksum(std::as_bytes(std::span(layout)), tensor.digest);
}

}  // namespace

Distance distance_between(const Tensor& one, const Tensor& other) {
  const Tensor a = one.as_real();
  const Tensor b = other.as_real();
  const int64_t total = a.numel();
  if (total != b.numel()) return Distance::incomparable();
  if (has_same_bits(a, b)) return {};
  Tally tally(a.dtype(), b.dtype(), total == 1 || is_integral(a.dtype()));
  std::array<double, 1024> x;
  std::array<double, 1024> y;
  for (int64_t at = 0; at < total; at += std::ssize(x)) {
    const int64_t count = std::min(std::ssize(x), total - at);
    a.read(at, count, DType::kF64, x.data());
    b.read(at, count, DType::kF64, y.data());
    tally.add(std::span(x).first(count), std::span(y).first(count));
  }
  const Distance distance = tally.finish();
  // A double cannot tell all 64-bit integers apart.
  return distance.differing == 0 && is_integral(a.dtype()) &&
                 a.dtype() == b.dtype()
             ? Distance::incomparable()
             : distance;
}

double rounding_between(DType a, DType b) {
  a = real_part(a);
  b = real_part(b);
  return a != b && is_float(a) && is_float(b)
             ? 1.01 * std::max(unit_roundoff(a), unit_roundoff(b))
             : 0;
}

std::string describe(const Distance& distance) {
  return fmt::format("differs in {}, by up to {:.3g} ({:.2g} of its norm)",
                     counted(distance.differing, "element"), distance.largest,
                     distance.relative);
}

Distance Distance::incomparable() {
  return {false, 1, 0, kInfinity, 0, kInfinity, 1};
}

std::optional<Distance> Ruler::measure(Value& a, Value& b) {
  auto* x = a.get_if<TensorValue>();
  auto* y = b.get_if<TensorValue>();
  uint64_t key = 0;
  if (x != nullptr && y != nullptr) {
    if (!x->absent.empty() || !y->absent.empty()) return std::nullopt;
    // Other indices read other parts, and the indices are compared themselves.
    if (!std::ranges::equal(x->region, y->region, {}, &Selection::positions,
                            &Selection::positions))
      return std::nullopt;
    const std::array identities = {identity_of(*x), identity_of(*y)};
    if (identities[0] != 0 && identities[1] != 0) {
      if (identities[0] == identities[1]) return Distance();
      key = checksum(std::as_bytes(std::span(identities)));
      const std::lock_guard lock(mutex_);
      if (const auto found = known_.find(key); found != known_.end())
        return found->second;
    }
  }
  for (TensorValue* tensor : {x, y}) {
    if (tensor != nullptr && tensor->fetch && !tensor->data.defined())
      tensor->data = tensor->fetch();
  }
  const Tensor one = elements_of(a);
  const Tensor other = elements_of(b);
  if (!one.defined() || !other.defined()) return std::nullopt;
  const Distance distance = distance_between(one, other);
  if (key != 0) {
    const std::lock_guard lock(mutex_);
    if (known_.size() > 1 << 16) known_.clear();
    known_[key] = distance;
  }
  return distance;
}

}  // namespace optape
