#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <random>

#include "kernels/exponential.h"
#include "kernels/gemm.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

// Small integers, which every dtype holds and every order sums exactly.
Tensor random_matrix(DType dtype, int64_t rows, int64_t columns, int layout) {
  static std::mt19937 random(0);
  const Tensor memory = Tensor::empty(DType::kF64, {rows * columns * 2});
  for (double& value : std::span(memory.data<double>(), memory.numel())) {
    value = static_cast<double>(random() % 9) - 4;
  }
  const std::array<Shape, 3> strides = {Shape{columns, 1}, Shape{1, rows},
                                        Shape{2 * columns, 2}};
  return memory.to(dtype).strided({rows, columns}, strides.at(layout));
}

void expect_product(const Tensor& a, const Tensor& b, DType sum_type) {
  const Tensor c = Tensor::full(sum_type, {a.dim(0), b.dim(1)}, NAN);
  gemm(a, b, c);
  const Tensor left = a.to(DType::kF64);
  const Tensor right = b.to(DType::kF64);
  const int64_t k = a.dim(1);
  const int64_t n = b.dim(1);
  for (int64_t i = 0; i < c.numel(); ++i) {
    double sum = 0;
    for (int64_t p = 0; p < k; ++p) {
      sum += left.data<double>()[i / n * k + p] *
             right.data<double>()[p * n + i % n];
    }
    ASSERT_EQ(c.at(i), sum) << to_string(a.shape()) << to_string(b.strides());
  }
}

class OnTarget : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

TEST_P(OnTarget, GemmIsRightAroundEveryBlockSize) {
  const std::vector<Shape> sizes = {{1, 1, 1},   {1, 33, 2049}, {4, 31, 32},
                                    {5, 32, 33}, {7, 257, 31},  {97, 9, 385},
                                    {577, 3, 1}, {6, 0, 5}};
  for (const Shape& size : sizes) {
    for (int layout = 0; layout < 9; ++layout) {
      for (const DType sum_type : {DType::kF32, DType::kF64}) {
        expect_product(random_matrix(DType::kF32, size[0], size[1], layout / 3),
                       random_matrix(DType::kF32, size[1], size[2], layout % 3),
                       sum_type);
      }
    }
  }
}

TEST_P(OnTarget, GemmReadsEveryDType) {
  for (const DType dtype : {DType::kF64, DType::kF16, DType::kBF16,
                            DType::kF8E4M3FN, DType::kF8E5M2, DType::kI8}) {
    for (const int64_t rows : {2, 13}) {
      for (int layout = 0; layout < 3; ++layout) {
        expect_product(random_matrix(dtype, rows, 70, layout),
                       random_matrix(dtype, 70, 33, layout), DType::kF64);
      }
    }
  }
}

TEST_P(OnTarget, ExponentiateMatchesTheCLibrary) {
  std::vector<double> values = {-INFINITY, -800, -740};
  for (int i = 0; i < 3001; ++i) values.push_back(-0.2337 * i);
  const std::vector<double> inputs = values;
  const double sum = exponentiate(values, 0.5);
  double expected_sum = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double expected = std::exp(inputs[i] - 0.5);
    ASSERT_NEAR(values[i], expected, 0x1p-51 * expected) << inputs[i];
    expected_sum += expected;
  }
  EXPECT_NEAR(sum, expected_sum, 1e-14);
}

INSTANTIATE_TEST_SUITE_P(Host, OnTarget,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& test) {
                           return std::string(hwy::TargetName(test.param));
                         });

TEST(Gemm, DoesNotDependOnTheThreadCount) {
  const Tensor a = Tensor::empty(DType::kF32, {600, 600});
  std::mt19937 random(0);
  for (float& value : std::span(a.data<float>(), a.numel())) {
    value = std::normal_distribution<float>()(random);
  }
  const auto square_on = [&](int threads) {
    set_thread_count(threads);
    Tensor c = Tensor::empty(DType::kF32, a.shape());
    gemm(a, a, c);
    return c;
  };
  EXPECT_EQ(
      std::memcmp(square_on(1).data(), square_on(0).data(), a.byte_count()), 0);
}

}  // namespace
}  // namespace optape
