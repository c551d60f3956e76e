#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "core/convert.h"
#include "kernels/attention_tile.h"
#include "kernels/rows.h"
#include "kernels/screening.h"
#include "on_target.h"

namespace optape {
namespace {

using Vectors = OnTarget;

bool is_same(double a, double b) {
  return std::isnan(a) ? std::isnan(b)
                       : a == b && std::signbit(a) == std::signbit(b);
}

const std::array kNarrowTypes = {DType::kF16,        DType::kBF16,
                                 DType::kF8E4M3FN,   DType::kF8E5M2,
                                 DType::kF8E4M3FNUZ, DType::kF8E5M2FNUZ};

Tensor every_pattern(DType dtype) {
  const Tensor patterns =
      Tensor::empty(DType::kI64, {1 << (8 * size_of(dtype))});
  for (int64_t i = 0; i < patterns.numel(); ++i)
    patterns.data<int64_t>()[i] = i;
  return patterns.to(size_of(dtype) == 2 ? DType::kU16 : DType::kU8)
      .reinterpret(dtype, patterns.shape());
}

TEST_P(Vectors, WidenEveryBitPattern) {
  for (const DType dtype : kNarrowTypes) {
    for (const DType wide : {DType::kF32, DType::kF64}) {
      const Tensor values = every_pattern(dtype).to(wide);
      for (int64_t i = 0; i < values.numel(); ++i)
        ASSERT_TRUE(is_same(values.at(i), decode_narrow(dtype, i)))
            << name_of(dtype) << " " << i;
    }
  }
}

TEST_P(Vectors, NarrowAtAndBesideEveryTie) {
  for (const DType dtype : kNarrowTypes) {
    std::vector<double> values = {1e300,    -1e300,    1e-300, -1e-300,
                                  INFINITY, -INFINITY, NAN};
    for (int bits = 0; bits < 1 << (8 * size_of(dtype)); ++bits) {
      const double value = decode_narrow(dtype, bits);
      const double tie =
          value + std::copysign(spacing(dtype, value), value) / 2;
      values.insert(values.end(),
                    {value, tie, tie * (1 + 0x1p-50), tie * (1 - 0x1p-50),
                     tie * (1 + 0x1p-23), tie * (1 - 0x1p-23)});
    }
    for (const DType wide : {DType::kF32, DType::kF64}) {
      const Tensor source =
          Tensor::borrow(DType::kF64, {std::ssize(values)}, {1}, values.data())
              .to(wide);
      const Tensor bits = source.to(dtype).reinterpret(
          size_of(dtype) == 2 ? DType::kU16 : DType::kU8, source.shape());
      for (int64_t i = 0; i < source.numel(); ++i)
        ASSERT_EQ(bits.at(i), encode_narrow(dtype, source.at(i)))
            << name_of(dtype) << " " << source.at(i);
    }
  }
}

TEST_P(Vectors, ActivationsMatchTheCLibrary) {
  std::vector<double> inputs = {-INFINITY, INFINITY, NAN,   0,
                                1e-300,    -1e-9,    -745,  -720,
                                709.7,     711,      1e200, -1e200};
  for (int i = -3000; i < 3000; ++i) inputs.push_back(i * std::abs(i) * 7.3e-5);
  using Real = long double;
  const auto expect = [&](Activation activation, Real (*function)(Real),
                          bool errs_with_input = false) {
    std::vector<double> results(inputs.size());
    activate(activation, inputs, results.data());
    for (size_t i = 0; i < inputs.size(); ++i) {
      // Those that err with their input tend to 0, where the formula is NaN.
      const bool is_limit = errs_with_input && inputs[i] == -INFINITY;
      const double expected =
          is_limit ? -0.0 : static_cast<double>(function(inputs[i]));
      if (is_same(results[i], expected)) continue;
      ASSERT_NEAR(results[i], expected,
                  0x1p-50 * std::abs(errs_with_input ? inputs[i] : expected) +
                      0x1p-1022)
          << inputs[i];
    }
  };
  expect(Activation::kExp, [](Real x) { return std::exp(x); });
  expect(Activation::kTanh, [](Real x) { return std::tanh(x); });
  expect(Activation::kSigmoid, [](Real x) { return 1 / (1 + std::exp(-x)); });
  expect(
      Activation::kSilu, [](Real x) { return x / (1 + std::exp(-x)); }, true);
  expect(
      Activation::kGelu,
      [](Real x) { return x / 2 * std::erfc(-x / std::sqrt(2.0L)); }, true);
  expect(
      Activation::kGeluTanh,
      [](Real x) {
        return x / 2 *
               (1 + std::tanh(std::sqrt(2 / std::numbers::pi_v<Real>) *
                              (x + 0.044715L * x * x * x)));
      },
      true);
}

TEST_P(Vectors, ReduceRowsOfEveryLength) {
  std::vector<double> row;
  for (int n = 1; n < 35; ++n) {
    row.push_back(-n);
    EXPECT_EQ(sum_of_row(row), -n * (n + 1) / 2);
    EXPECT_EQ(sum_of_squares(row, -1), (n - 1) * n * (2 * n - 1) / 6);
    EXPECT_EQ(largest_of(row), -1);
    EXPECT_EQ(largest_magnitude(row), n);
    std::vector<double> result(n);
    normalize_row(row, 1, 2, row.data(), row.data(), result.data());
    EXPECT_EQ(result.back(), 2 * (n + 1) * n - n);
    result = row;
    EXPECT_NEAR(exponentiate(result, -1),
                (1 - std::exp(-n)) / (1 - std::exp(-1)), 1e-14);
  }
  row.insert(row.end(), {NAN, -INFINITY});
  EXPECT_EQ(largest_of(row), -1);
  EXPECT_EQ(largest_magnitude(row), 34);
}

TEST_P(Vectors, ScreeningMissesNoElement) {
  constexpr int kCount = 275;
  const std::vector<double> expected(kCount, 1);
  const std::vector<double> floors(kCount, 0.5);
  std::vector<int32_t> indices(kCount);
  for (int at = 0; at < kCount; ++at) {
    for (const double wrong : std::vector<double>{1.25, NAN, INFINITY}) {
      std::vector<double> actual(kCount, 1.0625);
      actual[at] = wrong;
      ASSERT_EQ(find_doubts({0x1p-24, 0}, actual, expected.data(), 0.125,
                            nullptr, indices.data()),
                1);
      ASSERT_EQ(indices[0], at);
      ASSERT_EQ(find_doubts({0x1p-24, 0}, actual, expected.data(), 0,
                            floors.data(), indices.data()),
                wrong == 1.25 ? 0 : 1);
    }
  }
}

Tensor normal_matrix(int64_t rows, int64_t columns) {
  static std::mt19937 random(0);
  Tensor matrix = Tensor::empty(DType::kF32, {rows, columns});
  for (float& value : std::span(matrix.data<float>(), matrix.numel()))
    value = std::normal_distribution<float>()(random);
  return matrix;
}

void expect_attention(const AttentionTile& tile, double tolerance) {
  attend_tile(tile);
  const auto at = [](const Matrix& matrix, int64_t row, int64_t column) {
    double value = 0;
    convert(matrix.dtype, matrix.at(row, column), 1, DType::kF64, &value, 1, 1);
    return value;
  };
  for (int64_t i = tile.first_query; i < tile.end_query; ++i) {
    std::vector<double> sums(2 * tile.value_width);
    double total = 0;
    for (int64_t j = 0; j < tile.band.keys; ++j) {
      if (j - i < tile.band.lowest || j - i > tile.band.highest) continue;
      double score = 0;
      for (int64_t d = 0; d < tile.key_width; ++d)
        score += tile.scale * at(tile.q, i, d) * at(tile.k, j, d);
      if (tile.soft_cap != 0)
        score = tile.soft_cap * std::tanh(score / tile.soft_cap);
      if (tile.mask.data != nullptr)
        score += tile.mask.dtype == DType::kBool ? std::log(at(tile.mask, i, j))
                                                 : at(tile.mask, i, j);
      total += std::exp(score);
      for (int64_t d = 0; d < tile.value_width; ++d) {
        sums[2 * d] += std::exp(score) * at(tile.v, j, d);
        sums[2 * d + 1] += std::exp(score) * std::abs(at(tile.v, j, d));
      }
    }
    ASSERT_NEAR(std::exp(tile.log_sum_exp[i]), total, tolerance * total) << i;
    for (int64_t d = 0; d < 2 * tile.value_width; ++d) {
      ASSERT_NEAR(at(d % 2 == 0 ? tile.output : tile.magnitudes, i, d / 2),
                  total == 0 ? 0 : sums[d] / total, tolerance)
          << i;
    }
  }
}

TEST_P(Vectors, AttentionMatchesItsDefinition) {
  constexpr int64_t kQueries = 83;
  constexpr int64_t kKeys = 201;
  const Tensor q = normal_matrix(kQueries, 7).to(DType::kBF16);
  const Tensor k = normal_matrix(7, kKeys).move_axis(0, 1);
  const Tensor v = normal_matrix(kKeys, 67);
  const Tensor bias = normal_matrix(kQueries, kKeys);
  const Tensor keep = bias.to(DType::kI8).to(DType::kBool);
  std::vector<double> sums(kQueries);
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::kF32, 1e-5}, {DType::kF64, 1e-13}}) {
    const Tensor output = Tensor::empty(dtype, {kQueries, 67});
    const Tensor sizes = output.clone();
    for (const KeyBand band : {KeyBand{kKeys},
                               {kKeys, -KeyBand::kUnlimited, -5},
                               {kKeys, 100, 130}}) {
      for (const auto& [mask, cap] : {std::pair{Matrix(), 0.0},
                                      {Matrix::of(bias), 1.5},
                                      {Matrix::of(keep), 0.0}}) {
        expect_attention({Matrix::of(q), Matrix::of(k), Matrix::of(v), mask, 2,
                          kQueries, 7, 67, band, 0.5, cap, Matrix::of(output),
                          Matrix::of(sizes), sums.data()},
                         tolerance);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Host, Vectors,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         target_name);

}  // namespace
}  // namespace optape
