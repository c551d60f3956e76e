#include "core/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace optape {
namespace {

class NarrowFloat : public testing::TestWithParam<DType> {};

TEST_P(NarrowFloat, EveryBitPatternSurvivesARoundTrip) {
  const DType dtype = GetParam();
  for (int bits = 0; bits < 1 << (8 * size_of(dtype)); ++bits) {
    const double value = decode_narrow(dtype, bits);
    if (std::isnan(value)) {
      EXPECT_TRUE(
          std::isnan(decode_narrow(dtype, encode_narrow(dtype, value))));
    } else {
      EXPECT_EQ(encode_narrow(dtype, value), bits);
    }
  }
}

TEST_P(NarrowFloat, EveryMidpointGoesToTheEvenNeighbour) {
  const DType dtype = GetParam();
  for (int bits = 0; decode_narrow(dtype, bits) < info(dtype).max; ++bits) {
    const double middle =
        (decode_narrow(dtype, bits) + decode_narrow(dtype, bits + 1)) / 2;
    ASSERT_EQ(encode_narrow(dtype, middle), bits + bits % 2);
    ASSERT_EQ(encode_narrow(dtype, std::nextafter(middle, 0)), bits);
    ASSERT_EQ(encode_narrow(dtype, std::nextafter(middle, INFINITY)), bits + 1);
  }
}

TEST_P(NarrowFloat, OverflowIsInfiniteOrNan) {
  const DTypeInfo& type = info(GetParam());
  const double beyond = round_to(GetParam(), -1.5 * type.max);
  EXPECT_TRUE(type.has_infinity ? beyond == -INFINITY : std::isnan(beyond));
}

INSTANTIATE_TEST_SUITE_P(
    All, NarrowFloat,
    testing::Values(DType::kF16, DType::kBF16, DType::kF8E4M3FN, DType::kF8E5M2,
                    DType::kF8E4M3FNUZ, DType::kF8E5M2FNUZ),
    [](const auto& test) { return std::string(name_of(test.param)); });

TEST(RoundTo, MatchesTheHardwareForF32) {
  for (int step = 0; step < 900; ++step) {
    const double value = 1e-47 * std::pow(1.2345, step);
    EXPECT_EQ(round_to(DType::kF32, value), static_cast<float>(value));
  }
}

}  // namespace
}  // namespace optape
