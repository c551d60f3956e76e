#include "verify/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>

#include "kernels/parallel.h"
#include "kernels/rows.h"
#include "kernels/screening.h"

namespace optape {
namespace {

constexpr double kInfinity = Budget::kInFull;
constexpr int64_t kBlock = 1024;

// How much of an error the output type's own rounding does not explain.
class OutputRounding {
 public:
  explicit OutputRounding(DType dtype)
      : type_(info(dtype)),
        finite_{std::ldexp(0.5, -type_.fraction_bits),
                std::ldexp(1.0, type_.min_exponent)},
        overflow_(type_.max + spacing(dtype, type_.max) / 2) {}

  const StorageRounding& finite() const { return finite_; }

  double excess(double actual, double expected) const {
    if (std::isnan(expected)) return std::isnan(actual) ? 0 : kInfinity;
    if (actual == expected) return 0;
    const bool same_sign = std::signbit(actual) == std::signbit(expected);
    const double to_overflow =
        std::isinf(expected) ? 0 : overflow_ - std::abs(expected);
    if (std::isinf(actual)) return same_sign ? to_overflow : kInfinity;
    if (std::isnan(actual)) return type_.has_infinity ? kInfinity : to_overflow;
    // Conversions to fp8 may saturate instead of overflowing.
    if (type_.size == 1 && same_sign && std::abs(actual) == type_.max &&
        std::abs(expected) > type_.max) {
      return 0;
    }
    return finite_.excess(actual, expected);
  }

 private:
  DTypeInfo type_;
  StorageRounding finite_;
  double overflow_;
};

// Elements that the floors of the budget did not clear.
struct Doubts {
  Shape positions;
  std::vector<double> excesses;

  void add(int64_t position, double excess) {
    positions.push_back(position);
    excesses.push_back(excess);
  }
};

void screen_reals(const Estimate& expected, const Tensor& actual, int64_t begin,
                  int64_t end, Doubts& doubts) {
  const OutputRounding rounding(actual.dtype());
  const Budget& budget = expected.budget;
  std::array<double, kBlock> y;
  std::array<double, kBlock> converted;
  std::array<int32_t, kBlock> indices;
  std::array<double, kBlock> level;
  if (budget.absolute_floor > 0) level.fill(budget.absolute_floor);
  const bool is_ready =
      expected.value.dtype() == DType::kF64 && expected.value.is_contiguous();
  for (; begin < end; begin += kBlock) {
    const int64_t count = std::min(kBlock, end - begin);
    actual.read(begin, count, DType::kF64, y.data());
    if (!is_ready)
      expected.value.read(begin, count, DType::kF64, converted.data());
    const double* reference =
        is_ready ? expected.value.data<double>() + begin : converted.data();
    const double* floors = budget.floor.defined()
                               ? budget.floor.data<double>() + begin
                           : budget.absolute_floor > 0 ? level.data()
                                                       : nullptr;
    const int64_t found =
        find_doubts(rounding.finite(), std::span(y).first(count), reference,
                    budget.relative_floor, floors, indices.data());
    for (const int32_t i : std::span(indices).first(found)) {
      const double excess = rounding.excess(y[i], reference[i]);
      if (!(excess <= (floors != nullptr ? floors[i] : 0)))
        doubts.add(begin + i, excess);
    }
  }
}

void screen_integers(const Estimate& expected, const Tensor& actual,
                     int64_t begin, int64_t end, Doubts& doubts) {
  Shape y(end - begin);
  Shape reference(end - begin);
  actual.read(begin, end - begin, DType::kI64, y.data());
  expected.value.read(begin, end - begin, DType::kI64, reference.data());
  for (int64_t i = 0; i < end - begin; ++i) {
    if (y[i] == reference[i]) continue;
    const double distance =
        std::abs(static_cast<double>(y[i]) - static_cast<double>(reference[i]));
    doubts.add(begin + i, std::max(distance, 1.0));
  }
}

double largest_finite(const Tensor& values, int64_t begin, int64_t end) {
  std::array<double, kBlock> block;
  double largest = 0;
  for (; begin < end; begin += kBlock) {
    const int64_t count = std::min(kBlock, end - begin);
    values.read(begin, count, DType::kF64, block.data());
    largest =
        std::max(largest, largest_magnitude(std::span(block).first(count)));
  }
  return largest;
}

std::string element_text(const Tensor& tensor, int64_t position, DType stored) {
  if (stored == DType::kU64) {
    return std::to_string(static_cast<uint64_t>(tensor.integer_at(position)));
  }
  if (is_integral(stored)) return std::to_string(tensor.integer_at(position));
  return fmt::format("{:.{}g}", tensor.at(position),
                     stored == DType::kF64 ? 17 : 9);
}

// Gathers the elements that are outside, in any order, to the same result.
class Outliers {
 public:
  explicit Outliers(const Shape& shape) { mismatch_.shape = shape; }

  // `expected` is given where it is not the true value.
  void add(int64_t position, double excess, double budget,
           std::optional<double> expected) {
    const Shape index = unravel(position, mismatch_.shape);
    if (mismatch_.outside++ == 0) start(index);
    for (size_t axis = 0; axis < index.size(); ++axis) {
      mismatch_.first[axis] = std::min(mismatch_.first[axis], index[axis]);
      mismatch_.last[axis] = std::max(mismatch_.last[axis], index[axis]);
    }
    const double ratio = budget > 0 ? excess / budget : kInfinity;
    HeatMap& map = mismatch_.heat_map;
    float& cell =
        map.ratios[position / columns_ * map.rows / rows_ * map.columns +
                   position % columns_ * map.columns / columns_];
    cell = std::max(cell, static_cast<float>(ratio));
    if (const std::tuple rank(ratio, excess, -position); rank > worst_) {
      worst_ = rank;
      mismatch_.index = index;
      mismatch_.ratio = ratio;
      mismatch_.budget = budget;
      expected_ = expected;
    }
  }

  std::optional<Mismatch> finish(const Tensor& expected, const Tensor& actual) {
    if (mismatch_.outside == 0) return std::nullopt;
    const int64_t position = -std::get<2>(worst_);
    mismatch_.actual = actual.at(position);
    mismatch_.expected = expected_.value_or(expected.at(position));
    mismatch_.actual_text = element_text(actual, position, actual.dtype());
    mismatch_.expected_text =
        expected_ ? element_text(Tensor::scalar(*expected_), 0, actual.dtype())
                  : element_text(expected, position, actual.dtype());
    return mismatch_;
  }

 private:
  void start(const Shape& index) {
    constexpr int64_t kMostCells = 64;
    mismatch_.first = mismatch_.last = index;
    columns_ = mismatch_.shape.empty() ? 1 : mismatch_.shape.back();
    rows_ = element_count(mismatch_.shape) / columns_;
    HeatMap& map = mismatch_.heat_map;
    map.rows = std::min(rows_, kMostCells);
    map.columns = std::min(columns_, 2 * kMostCells);
    map.ratios.resize(map.rows * map.columns);
  }

  Mismatch mismatch_;
  std::optional<double> expected_;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  std::tuple<double, double, int64_t> worst_ = {-1, 0, 0};
};

bool has_same_bytes(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.is_contiguous() && b.is_contiguous() &&
         (a.data() == b.data() ||
          std::memcmp(a.data(), b.data(), a.byte_count()) == 0);
}

// What becomes of an element that the floors did not clear.
struct Ruling {
  enum class Kind : uint8_t { kRight, kUnspecified, kUndecided, kWrong };

  Kind kind;
  // Of one that is wrong.
  double excess = 0;
  double budget = 0;
  std::optional<double> expected = std::nullopt;  // If not the true value.
};

// Rules on the doubts of one range of elements, on one thread.
class Arbiter {
 public:
  Arbiter(const Estimate& expected, const Tensor& actual,
          std::function<bool(double)> is_gross)
      : expected_(expected),
        actual_(actual),
        alternatives_(expected.budget.alternatives),
        is_gross_(std::move(is_gross)) {}

  std::vector<Ruling> rule_on(Positions positions,
                              std::span<const double> excesses) const {
    std::vector<double> budgets(positions.size());
    if (!expected_.budget.is_exact()) {
      budgets.assign(excesses.begin(), excesses.end());
      expected_.budget.compute(positions, budgets);
    }
    std::vector<Ruling> rulings;
    rulings.reserve(budgets.size());
    for (size_t i = 0; i < budgets.size(); ++i)
      rulings.push_back(rule(positions[i], excesses[i], budgets[i]));
    return rulings;
  }

 private:
  Ruling rule(int64_t position, double excess, double budget) const {
    using enum Ruling::Kind;
    if (budget == Budget::kUnspecified) return {kUnspecified};
    if (budget == Budget::kUndecided) return by_alternatives(position);
    if (budget == Budget::kZeroOrNan && std::isnan(actual_.at(position)))
      return {kRight};
    // Where the true value is NaN or infinite, so is any budget made from it.
    if (!std::isfinite(budget) && std::isfinite(expected_.value.at(position)))
      return {kUndecided};
    if (!std::isfinite(budget) || budget < 0) budget = 0;
    if (!(excess <= budget)) return {kWrong, excess, budget};
    if (!is_gross_(excess)) return {kRight};
    // A budget that admits a gross error decides nothing, unless the element is
    // close to another of its legal results.
    return {std::min(by_alternatives(position).kind, kUndecided)};
  }

  Ruling by_alternatives(int64_t position) const {
    using enum Ruling::Kind;
    using Standing = Alternative::Standing;
    const Alternatives all = alternatives_ && is_float(actual_.dtype())
                                 ? alternatives_(position)
                                 : Alternatives();
    if (all.empty()) return {kUndecided};
    const OutputRounding rounding(actual_.dtype());
    const double actual = actual_.at(position);
    std::optional<Ruling> best;
    for (const Alternative& one : all) {
      const double excess = rounding.excess(actual, one.value);
      const double budget = std::isfinite(one.value) ? one.budget : 0;
      Ruling ruling{kWrong, excess, budget, one.value};
      if (!std::isfinite(budget)) {
        ruling.kind = kUndecided;
      } else if (excess <= budget && one.standing == Standing::kUnspecified) {
        ruling.kind = kUnspecified;
      } else if (excess <= budget) {
        const bool tells_nothing =
            one.standing == Standing::kOverflow || is_gross_(excess);
        ruling.kind = tells_nothing ? kUndecided : kRight;
      }
      if (!best || ruling.kind < best->kind) best = ruling;
    }
    return *best;
  }

  const Estimate& expected_;
  const Tensor& actual_;
  std::function<Alternatives(int64_t)> alternatives_;
  std::function<bool(double)> is_gross_;
};

}  // namespace

Comparison compare(const Estimate& expected, const Tensor& actual,
                   Detail detail) {
  if (actual.numel() == 0 || has_same_bytes(expected.value, actual)) return {};
  Comparison result;
  Outliers outliers(actual.shape());
  std::mutex mutex;
  std::atomic<bool> is_settled = false;
  std::once_flag is_measured;
  double largest = 0;
  parallel_for(actual.numel(), grain_for(1), [&](int64_t begin, int64_t end) {
    if (is_settled) return;
    Doubts doubts;
    (is_integral(actual.dtype()) ? screen_integers : screen_reals)(
        expected, actual, begin, end, doubts);
    if (doubts.positions.empty()) return;
    // An error is gross beyond a tenth of the largest output. The largest of
    // this range usually shows that it is not.
    const double nearby = largest_finite(expected.value, begin, end);
    const Arbiter arbiter(expected, actual, [&](double excess) {
      if (!is_float(actual.dtype()) || !expected.must_be_decided() ||
          excess <= std::max(nearby / 10, 0x1p-125))
        return false;
      std::call_once(is_measured, [&] {
        largest = largest_finite(expected.value, 0, actual.numel());
      });
      return excess > largest / 10;
    });
    // A budget is dear, and one wrong element settles the verdict. So where
    // nothing more is wanted, a few doubts are tried before the many.
    const size_t total = doubts.positions.size();
    size_t count = detail == Detail::kVerdictOnly ? 1 : total;
    for (size_t first = 0; first < total && !is_settled;
         first += count, count *= 8) {
      count = std::min(count, total - first);
      const auto positions = std::span(doubts.positions).subspan(first, count);
      const std::vector<Ruling> rulings = arbiter.rule_on(
          positions, std::span(doubts.excesses).subspan(first, count));
      const std::lock_guard lock(mutex);
      for (size_t i = 0; i < count; ++i) {
        const Ruling& ruling = rulings[i];
        if (ruling.kind == Ruling::Kind::kUndecided) ++result.undecided;
        if (ruling.kind == Ruling::Kind::kUnspecified) ++result.unspecified;
        if (ruling.kind != Ruling::Kind::kWrong) continue;
        outliers.add(positions[i], ruling.excess, ruling.budget,
                     ruling.expected);
        is_settled = detail == Detail::kVerdictOnly;
      }
    }
  });
  result.mismatch = outliers.finish(expected.value, actual);
  return result;
}

}  // namespace optape
