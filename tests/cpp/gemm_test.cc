#include "kernels/gemm.h"

#include <cmath>
#include <cstring>
#include <random>
#include <span>

#include "kernels/parallel.h"
#include "on_target.h"

namespace optape {
namespace {

using Gemm = OnTarget;

// Small integers, which every dtype holds and every order sums exactly.
Tensor random_matrix(DType dtype, int64_t rows, int64_t columns,
                     int layout = 0) {
  static std::mt19937 random(0);
  const Tensor memory = Tensor::empty(DType::kF64, {rows * columns * 2});
  for (double& value : std::span(memory.data<double>(), memory.numel())) {
    value = size_of(dtype) == 1 && is_integral(dtype)
                ? static_cast<double>(random() % 256)
                : static_cast<double>(random() % 9) - 4;
  }
  const std::array<Shape, 3> strides = {Shape{columns, 1}, Shape{1, rows},
                                        Shape{2 * columns, 2}};
  return memory.to(dtype).strided({rows, columns}, strides.at(layout));
}

std::vector<double> scaled(const Tensor& matrix, const Scales& scales) {
  std::vector<double> values(matrix.numel());
  matrix.read(0, matrix.numel(), DType::kF64, values.data());
  for (int64_t i = 0; scales.values.defined() && i < std::ssize(values); ++i) {
    values[i] *= scales.values.at(i / matrix.dim(1) / scales.block_rows *
                                      scales.values.dim(1) +
                                  i % matrix.dim(1) / scales.block_columns);
  }
  return values;
}

void expect_product(const Tensor& a, const Tensor& b, DType sum_type,
                    const GemmOptions& options = {}) {
  const int64_t k = a.dim(1);
  const int64_t n = b.dim(1);
  // The column after each row shows a store that goes too far.
  constexpr double kHeld = 7;
  const Tensor wide = Tensor::full(sum_type, {a.dim(0), n + 1}, kHeld);
  gemm(a, b, wide.narrow(1, 0, n), options);
  const Tensor c = wide.to(DType::kF64);
  const std::vector<double> left = scaled(a, options.a_scales);
  const std::vector<double> right = scaled(b, options.b_scales);
  for (int64_t i = 0; i < a.dim(0); ++i) {
    for (int64_t j = 0; j <= n; ++j) {
      double sum = options.accumulates || j == n ? kHeld : 0;
      for (int64_t p = 0; p < k && j < n; ++p)
        sum += options.alpha * left[i * k + p] * right[p * n + j];
      ASSERT_EQ(c.data<double>()[i * (n + 1) + j], sum)
          << name_of(a.dtype()) << to_string(a.shape())
          << to_string(a.strides()) << to_string(b.shape())
          << to_string(b.strides());
    }
  }
}

TEST_P(Gemm, IsRightAroundEveryBlockSize) {
  const std::vector<Shape> sizes = {{1, 1, 1},     {1, 33, 8200}, {1, 70, 1},
                                    {4, 31, 32},   {5, 1, 33},    {8, 65, 63},
                                    {9, 1600, 31}, {50, 9, 385},  {13, 17, 64},
                                    {2051, 3, 1},  {6, 0, 5}};
  for (const Shape& size : sizes) {
    for (int layout = 0; layout < 9; ++layout) {
      for (const DType sum_type : {DType::kF32, DType::kF64, DType::kI32}) {
        const DType dtype = sum_type == DType::kI32 ? DType::kI8 : sum_type;
        expect_product(random_matrix(dtype, size[0], size[1], layout / 3),
                       random_matrix(dtype, size[1], size[2], layout % 3),
                       sum_type, {.accumulates = layout % 2 == 1});
      }
    }
  }
}

TEST_P(Gemm, ReadsEveryDType) {
  for (const DType dtype :
       {DType::kF64, DType::kF32, DType::kF16, DType::kBF16, DType::kF8E4M3FN,
        DType::kF8E5M2, DType::kF8E4M3FNUZ, DType::kF8E5M2FNUZ, DType::kI8,
        DType::kU8, DType::kI32}) {
    for (const DType sum_type :
         {DType::kF64,
          sums_in_i32(dtype, dtype, 70) ? DType::kI32 : DType::kF32}) {
      for (const int64_t rows : {1, 2, 13}) {
        for (int layout = 0; layout < 3; ++layout) {
          expect_product(random_matrix(dtype, rows, 71, layout),
                         random_matrix(dtype, 71, 83, layout), sum_type);
        }
      }
    }
  }
}

TEST_P(Gemm, FollowsAnySchedule) {
  for (const Schedule schedule : {Schedule{1, 1, 1},
                                  {4, 24, 3},
                                  {32, 64, 32},
                                  {7, 0, 0},
                                  {500, 500, 500}}) {
    for (const auto& [dtype, sum_type] :
         {std::pair{DType::kF16, DType::kF32}, {DType::kI8, DType::kI32}}) {
      for (int layout = 0; layout < 2; ++layout) {
        expect_product(random_matrix(dtype, 5 + 32 * layout, 45, layout),
                       random_matrix(dtype, 45, 70, layout), sum_type,
                       {.schedule = schedule});
      }
    }
  }
}

TEST_P(Gemm, ScalesByRowColumnAndGroup) {
  const auto scales = [](int64_t rows, int64_t columns, int64_t down,
                         int64_t across) {
    return Scales{random_matrix(DType::kBF16, (rows + down - 1) / down,
                                (columns + across - 1) / across),
                  down, across};
  };
  for (const auto& [dtype, sum_type] :
       {std::pair{DType::kF8E4M3FN, DType::kF32}, {DType::kI8, DType::kF64}}) {
    for (const int64_t m : {1, 400}) {
      const Tensor a = random_matrix(dtype, m, 40);
      const Tensor b = random_matrix(dtype, 40, 70, 1);
      expect_product(a, b, sum_type, {true, 0.5});
      expect_product(a, b, sum_type,
                     {false, 1, scales(m, 40, 1, 40), scales(40, 70, 40, 1)});
      expect_product(a, b, sum_type,
                     {true, 2, scales(m, 40, 1, 16), scales(40, 70, 16, 16)});
      expect_product(a, b, sum_type, {false, 1, {}, scales(40, 70, 8, 1)});
    }
  }
}

TEST_P(Gemm, DoesNotDependOnTheThreadCount) {
  const Tensor all = Tensor::empty(DType::kF32, {1200, 1200});
  std::mt19937 random(0);
  for (float& value : std::span(all.data<float>(), all.numel()))
    value = std::normal_distribution<float>()(random);
  for (const int64_t rows : {1, 7, 100}) {
    for (const Tensor& b : {all, all.move_axis(0, 1)}) {
      const auto product_on = [&](int threads) {
        set_thread_count(threads);
        Tensor c = Tensor::empty(DType::kF32, {rows, 1200});
        gemm(all.narrow(0, 0, rows), b, c);
        return c;
      };
      const Tensor alone = product_on(1);
      for (const int threads : {2, 5})
        EXPECT_EQ(std::memcmp(alone.data(), product_on(threads).data(),
                              alone.byte_count()),
                  0);
    }
  }
  set_thread_count(0);
}

INSTANTIATE_TEST_SUITE_P(Host, Gemm,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         target_name);

}  // namespace
}  // namespace optape
