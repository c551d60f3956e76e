#include "generate/profile.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>
#include <span>

#include "core/error.h"
#include "generate/values.h"

namespace optape {
namespace {

using Row = std::span<double>;

// One row of the last two axes, within its matrix.
struct Place {
  Row row;
  int64_t number;
  int64_t rows;
  double corner;
};

// A property that random values do not have by chance.
struct Structure {
  int64_t least_columns;
  void (*impose)(const Place&);
  bool is_exact = true;
};

void divide_by(Row row, double total) {
  for (double& x : row)
    x = total > 0 ? x / total : 1 / static_cast<double>(row.size());
}

void make_probabilities(const Place& at) {
  for (double& x : at.row) x = std::isfinite(x) ? std::abs(x) : 0;
  divide_by(at.row, std::reduce(at.row.begin(), at.row.end()));
}

void make_log_probabilities(const Place& at) {
  const double largest = std::ranges::max(at.row);
  double total = 0;
  for (const double x : at.row) total += std::exp(x - largest);
  for (double& x : at.row) x -= largest + std::log(total);
}

void make_unit_length(const Place& at) {
  divide_by(at.row, std::sqrt(std::inner_product(at.row.begin(), at.row.end(),
                                                 at.row.begin(), 0.0)));
}

// The tables of a rotary embedding hold each angle twice, in one of two ways.
void repeat_first_half(const Place& at) {
  const size_t half = at.row.size() / 2;
  std::copy_n(at.row.data(), half, at.row.data() + half);
}

void repeat_in_pairs(const Place& at) {
  for (size_t i = 1; i < at.row.size(); i += 2) at.row[i] = at.row[i - 1];
}

void make_lower_triangular(const Place& at) {
  for (int64_t i = at.number + 1; i < std::ssize(at.row); ++i)
    at.row[i] = at.corner;
}

void make_upper_triangular(const Place& at) {
  std::fill_n(at.row.data(), std::min(at.number, std::ssize(at.row)), 0.0);
}

void make_symmetric(const Place& at) {
  const int64_t width = std::ssize(at.row);
  for (int64_t i = 0; i < at.number && at.rows == width; ++i)
    at.row[i] = *(at.row.data() - (at.number - i) * width + at.number);
}

void make_sorted(const Place& at) { std::ranges::stable_sort(at.row); }

constexpr std::array<Structure, 9> kStructures = {{
    {8, make_sorted},
    {4, repeat_first_half},
    {4, repeat_in_pairs},
    {4, make_lower_triangular},
    {4, make_upper_triangular},
    {4, make_symmetric},
    {2, make_probabilities, false},
    {2, make_log_probabilities, false},
    {2, make_unit_length, false},
}};

Row elements_in(const Tensor& x) {
  return {x.data<double>(), static_cast<size_t>(x.numel())};
}

void impose(const Structure& structure, const Tensor& x, double corner) {
  if (x.rank() == 0 || x.numel() == 0) return;
  const int64_t width = x.dim(-1);
  const int64_t rows = x.rank() > 1 ? x.dim(-2) : 1;
  for (int64_t i = 0; i < x.numel() / width; ++i)
    structure.impose(
        {elements_in(x).subspan(i * width, width), i % rows, rows, corner});
}

// It has the structure if imposing that changes nothing here, and does change
// other values.
bool has_structure(const Structure& structure, const Tensor& matrix,
                   double corner, double tolerance) {
  const auto is_kept = [&](const Tensor& x) {
    const Tensor changed = x.clone();
    impose(structure, changed, corner);
    return std::ranges::equal(
        elements_in(x), elements_in(changed), [&](double a, double b) {
          return a == b || (!structure.is_exact &&
                            std::abs(a - b) <= tolerance * std::abs(b) + 1e-7);
        });
  };
  return matrix.dim(-1) >= structure.least_columns && is_kept(matrix) &&
         !is_kept(random_tensor(DType::kF64, matrix.shape(),
                                Distribution::normal(), 0));
}

}  // namespace

Profile::Profile(const Tensor& example) {
  constexpr int64_t kMostSamples = 4096;
  constexpr int64_t kMostRows = 256;
  if (example.numel() == 0) {
    sample_ = {0};
    return;
  }
  Tensor matrix = example.block(0, std::min<int64_t>(example.rank(), 2));
  while (matrix.rank() < 2) matrix = matrix.unsqueeze(0);
  matrix =
      matrix.narrow(0, 0, std::min(matrix.dim(0), kMostRows)).to(DType::kF64);
  const Row shown = elements_in(matrix);
  // Another value than these in the corner is no sign of a triangle.
  corner_ = matrix.at(matrix.dim(1) - 1);
  if (corner_ > -1e4 && corner_ != 1) corner_ = 0;
  const bool has_nan =
      std::ranges::any_of(shown, [](double x) { return std::isnan(x); });
  const bool varies =
      !has_nan && std::ranges::min(shown) != std::ranges::max(shown);
  const double tolerance =
      is_float(example.dtype()) ? 8 * unit_roundoff(example.dtype()) + 1e-5 : 0;
  for (size_t i = 0; varies && i < kStructures.size(); ++i) {
    if ((kStructures[i].is_exact || tolerance > 0) &&
        has_structure(kStructures[i], matrix, corner_, tolerance))
      structures_.push_back(i);
  }
  is_sorted_ = varies && matrix.dim(0) == 1 && std::ranges::is_sorted(shown);
  const auto has = [&](void (*impose)(const Place&)) {
    return std::ranges::any_of(
        structures_, [&](size_t i) { return kStructures[i].impose == impose; });
  };
  const bool is_triangular =
      has(make_lower_triangular) || has(make_upper_triangular);
  // A mask or a list of labels may have the same pattern, by chance.
  has_each_value_twice_ = (has(repeat_first_half) || has(repeat_in_pairs)) &&
                          matrix.dim(1) % 2 == 0 &&
                          std::set(shown.begin(), shown.end()).size() > 3 &&
                          is_float(example.dtype());

  double squares = 0;
  for (int64_t i = 0; i < example.numel();
       i += (example.numel() / kMostSamples) | 1) {
    const double x = example.at(i);
    if (std::isnan(x) || (is_triangular && x == corner_)) continue;
    sample_.push_back(x);
    if (std::isfinite(x) && x > -1e4) squares += x * x;
  }
  if (sample_.empty()) sample_ = {0};
  std::ranges::sort(sample_);
  if (squares > 0 && std::isfinite(squares))
    scale_ = std::sqrt(squares / static_cast<double>(sample_.size()));
  const size_t distinct = std::set(sample_.begin(), sample_.end()).size();
  is_discrete_ =
      is_integral(example.dtype()) ||
      (distinct <= 3 && (distinct > 1 || is_triangular) && sample_.size() >= 8);
  // Neither rand nor randn makes these, so they are meant, as a decay's log is.
  if (highest() <= 0 && lowest() < 0 && sample_.size() >= 16) most_allowed = 0;
}

bool Profile::is_normalised() const {
  return std::ranges::any_of(structures_,
                             [](size_t i) { return !kStructures[i].is_exact; });
}

// The example's distribution, by interpolating between its sorted values.
double Profile::similar_value(Generator& random) const {
  const int64_t last = std::ssize(sample_) - 1;
  const int64_t at = random.below(last + 1);
  const double low = sample_[at];
  const double high =
      sample_[at < last ? at + 1 : std::max<int64_t>(last - 1, 0)];
  const bool is_mask = std::min(low, high) <= -1e4;
  return is_discrete_ || is_mask || !std::isfinite(high - low)
             ? low
             : low + (high - low) * random.uniform();
}

double Profile::value_of(const ValueRecipe& recipe, Generator& random) const {
  const std::string& kind = recipe.kind;
  if (kind == "similar" || is_discrete_) return similar_value(random);
  const double normal = Distribution::normal().element(random.next(), 0);
  const double x = normal * scale_;
  const double chance = random.uniform();
  if (kind == "positive") return std::abs(x);
  if (kind == "negative") return -std::abs(x);
  if (kind == "mean") return x + recipe.amount * scale_;
  if (kind == "scaled") return normal * recipe.amount;
  if (kind == "zeros") return chance < 0.3 ? 0 : x;
  if (kind == "ties")
    return (std::floor(std::clamp(normal, -1.0, 0.9)) + 0.5) * scale_;
  if (kind == "outliers") return chance < 0.02 ? 60 * x : x;
  if (kind == "masked") return chance < 0.3 ? -INFINITY : x;
  if (kind == "thresholds" && !recipe.points.empty()) {
    const double point = recipe.points[random.below(std::ssize(recipe.points))];
    return chance < 0.25 ? point : point + normal * std::abs(point) / 2;
  }
  return x;
}

double Profile::allowed_value(double value, Generator& random) const {
  if (value >= least_allowed && value <= most_allowed) return value;
  if (std::isfinite(most_allowed - least_allowed))
    return least_allowed + (most_allowed - least_allowed) * random.uniform();
  const double edge = value < least_allowed ? least_allowed : most_allowed;
  return std::isfinite(value) ? 2 * edge - value : edge;
}

Tensor Profile::draw(DType dtype, const Shape& shape, const ValueRecipe& recipe,
                     uint64_t seed) const {
  const Tensor x = Tensor::empty(DType::kF64, shape);
  const Row all = elements_in(x);
  if (!shape.empty() && shape.back() == 0 && is_normalised())
    throw InvalidCall("an empty row cannot be normalised");
  if (!shape.empty() && shape.back() % 2 == 1 && has_each_value_twice_)
    throw InvalidCall("a row of odd length cannot hold each value twice");
  const size_t width = shape.empty() ? 1 : shape.back();
  const bool has_mask =
      lowest() <= -1e4 || (is_discrete_ && lowest() == 0 && highest() == 1);
  const double largest = is_float(dtype) ? info(dtype).max : INFINITY;
  Generator random{Generator{seed}.next()};
  for (size_t i = 0; width > 0 && i < all.size(); ++i) {
    double value = value_of(recipe, random);
    const bool is_first_row = i < width && all.size() > width;
    if (recipe.kind == "zeros" && is_first_row) value = 0;
    // A block of masked elements comes first in one row, and no row is all so.
    if (recipe.kind == "masked" && i < width) value = -INFINITY;
    if (recipe.kind == "masked" && i % width == width - 1) value = scale_;
    if (has_mask && i % width == 0) value = highest();
    value = allowed_value(value, random);
    all[i] =
        std::isfinite(value) ? std::clamp(value, -largest, largest) : value;
  }
  for (const size_t i : structures_) impose(kStructures[i], x, corner_);
  return x.to(dtype);
}

}  // namespace optape
