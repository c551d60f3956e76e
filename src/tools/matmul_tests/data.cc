#include "tools/matmul_tests/data.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include "generate/values.h"

namespace optape {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

std::span<float> values_of(const Tensor& tensor) {
  return {tensor.data<float>(), static_cast<size_t>(tensor.numel())};
}

std::span<float> line_of(const Tensor& matrix, int64_t i) {
  return values_of(matrix).subspan(i * matrix.dim(1), matrix.dim(1));
}

// IREE's. The product wraps, so this is not std::minstd_rand.
Tensor iree_integers(const SuiteType& type, const Shape& shape, int64_t seed) {
  const Tensor matrix = Tensor::empty(DType::kF32, shape);
  const auto choices = static_cast<uint32_t>(2 * type.reach + 1);
  auto state = static_cast<uint32_t>(seed);
  for (float& value : values_of(matrix)) {
    state = state * 48271U % 2147483647U;
    value = static_cast<float>(state % choices - type.reach);
  }
  return matrix.to(type.dtype);
}

// Both operands are made as lines along K, in f32.
class Recipe {
 public:
  Recipe(const Suite& suite, const MatmulTest& test, const std::string& kind)
      : input_(suite.input->dtype),
        sum_(suite.accumulator->dtype),
        depth_(test.shape.k),
        seed_(test.seed),
        random_{Generator{static_cast<uint64_t>(test.seed)}.next()},
        order_(depth_) {
    // No integer sum may overflow.
    reach_ =
        std::min(input_ == DType::kI8 ? 127.0F : kInfinity,
                 std::floor(std::sqrt(0x1p30F / static_cast<float>(depth_))));
    std::iota(order_.begin(), order_.end(), 0);
    for (int64_t i = depth_ - 1; i > 0; --i)
      std::swap(order_[i], order_[random_.below(i + 1)]);
    a_ = fill({test.shape.m, depth_}, kind);
    b_ = fill({test.shape.n, depth_}, kind);
    if (test.shape.accumulates)
      addend_ = fill({test.shape.m, test.shape.n}, kind);
    if (kind == "cancelling") pair_up();
    if (size_of(sum_) == 2 && kind == "positive" && is_float(input_))
      even_out();
    if (size_of(sum_) == 2) thin(a_.dim(0) >= b_.dim(0) ? a_ : b_);
    if (kind == "extremes") {
      add_extremes(a_, 0);
      add_extremes(b_, 1);
    }
  }

  std::vector<Tensor> operands(bool transposes) const {
    std::vector<Tensor> all = {stored(a_, input_), stored(b_, input_)};
    if (!transposes) all[1] = all[1].move_axis(0, 1).contiguous();
    if (addend_.defined()) all.push_back(stored(addend_, sum_));
    return all;
  }

 private:
  float sign() { return random_.below(2) == 0 ? 1 : -1; }

  Tensor fill(const Shape& shape, const std::string& kind) {
    const float unit = is_float(input_) ? 1 : reach_;
    if (kind == "positive" || kind == "extremes") {
      const bool is_signed = kind == "extremes";
      const double most = is_signed && is_float(input_) ? 2 : unit;
      Tensor matrix = random_tensor(
          DType::kF32, shape,
          Distribution::uniform(most / (is_signed ? 4 : 16), most),
          random_.next());
      for (float& value : values_of(matrix)) value *= is_signed ? sign() : 1;
      return matrix;
    }
    Tensor matrix = random_tensor(DType::kF32, shape, Distribution::normal(),
                                  random_.next());
    const bool cancels = kind == "cancelling";
    for (float& value : values_of(matrix)) {
      if (!is_float(input_)) value *= unit / (cancels ? 24 : 3);
      // A 16-bit sum leaves no room to tell what remains, unless it is exact.
      if (cancels && size_of(sum_) == 2)
        value = std::clamp(std::round(value), -2.0F, 2.0F);
    }
    return matrix;
  }

  // Of each three terms, two are large and cancel. The longer the sum, the less
  // large they can be beside a budget that still tells the third.
  void pair_up() {
    const float gain = size_of(sum_) == 2 || depth_ > 16384 ? 1
                       : depth_ > 2048                      ? 2
                                                            : 8;
    for (const auto& [matrix, twin] :
         {std::pair(a_, 1.0F), std::pair(b_, -1.0F)}) {
      for (int64_t i = 0; i < matrix.dim(0); ++i) {
        const std::span<float> line = line_of(matrix, i);
        for (int64_t q = 2; q < depth_; q += 3)
          line[order_[q]] = twin * (line[order_[q - 1]] *= gain);
      }
    }
  }

  // After thinning, a depth is in few lines, so none of their values may be
  // small. The other operand is spread, so that each term is large in some sum.
  void even_out() const {
    const bool thins_a = a_.dim(0) >= b_.dim(0);
    for (float& value : values_of(thins_a ? a_ : b_)) value = (3 + value) / 4;
    for (float& value : values_of(thins_a ? b_ : a_)) value *= value;
  }

  // A long 16-bit sum may rightly be off by a tenth. So each line keeps few
  // enough terms to be checked, in whole threes, and the lines take turns.
  void thin(const Tensor& matrix) const {
    const int64_t most =
        static_cast<int64_t>(1 / (8 * unit_roundoff(sum_))) / 3;
    const int64_t kept =
        3 * std::clamp<int64_t>(depth_ / (3 * matrix.dim(0)) + 1, 10, most);
    const int64_t turns = (depth_ + kept - 1) / kept;
    for (int64_t i = 0; turns > 1 && i < matrix.dim(0); ++i) {
      const std::span<float> line = line_of(matrix, i);
      for (int64_t q = 0; q < depth_; ++q) {
        if (q / kept != i % turns) line[order_[q]] = 0;
      }
    }
  }

  // Half of the lines stay ordinary. The operands keep their extremes at even
  // and odd depths: where two met, correct kernels could disagree.
  void add_extremes(const Tensor& matrix, int64_t parity) {
    if (depth_ == 1 && seed_ / 2 % 2 != parity) return;
    const int64_t first = std::min(parity, depth_ - 1);
    for (int64_t i = 0; i < matrix.dim(0); ++i) {
      const std::span<float> line = line_of(matrix, i);
      float& one = line[first + 2 * random_.below((depth_ - first + 1) / 2)];
      // An only line that is tiny or NaN would leave nothing else to check.
      const int64_t turn =
          matrix.dim(0) == 1 ? 2 : (i + seed_ + 3 * parity) % 8;
      if (turn % 2 == 1) continue;
      if (!is_float(input_)) {
        std::ranges::fill(line, turn % 4 == 0   ? reach_
                                : reach_ == 127 ? -128
                                                : -reach_);
      } else if (turn == 0) {
        make_subnormal(line, first);
        if (addend_.defined())
          addend_.select(parity, i).copy_from(Tensor::scalar(0));
      } else if (turn == 4) {
        one = std::numeric_limits<float>::quiet_NaN();
      } else if (turn == 6 && info(input_).has_infinity) {
        one = sign() * kInfinity;
      } else {
        one = sign() * static_cast<float>(
                           std::min(info(input_).max, info(sum_).max / 8));
      }
    }
  }

  void make_subnormal(std::span<float> line, int64_t first) const {
    const float scale = std::ldexp(0.5F, info(input_).min_exponent);
    for (int64_t p = 0; p < depth_; ++p) line[p] *= p % 2 == first ? scale : 0;
  }

  Tensor stored(const Tensor& matrix, DType dtype) const {
    if (!is_float(dtype)) {
      for (float& value : values_of(matrix))
        value = std::clamp(std::round(value), reach_ == 127 ? -128 : -reach_,
                           reach_);
    }
    return matrix.to(dtype);
  }

  DType input_;
  DType sum_;
  int64_t depth_;
  int64_t seed_;
  Generator random_;
  Shape order_;  // The depths, shuffled.
  float reach_;  // Of integers.
  Tensor a_;
  Tensor b_;
  Tensor addend_;
};

}  // namespace

const Words& data_kinds() {
  static const Words kinds = {"integers", "normal", "positive", "cancelling",
                              "extremes"};
  return kinds;
}

std::vector<Tensor> operands_of(const Suite& suite, const MatmulTest& test,
                                const std::string& kind) {
  const bool transposes = suite.options.transpose_rhs;
  if (kind != "integers") return Recipe(suite, test, kind).operands(transposes);
  const auto [m, k, n, accumulates] = test.shape;
  std::vector<Tensor> all = {
      iree_integers(*suite.input, {m, k}, test.seed),
      iree_integers(*suite.input, transposes ? Shape{n, k} : Shape{k, n},
                    test.seed + 1)};
  if (accumulates)
    all.push_back(iree_integers(*suite.accumulator, {m, n}, test.seed + 2));
  return all;
}

}  // namespace optape
