#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

namespace optape {

// A test that runs once for each instruction set of the host.
class OnTarget : public testing::TestWithParam<int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

inline std::string target_name(const testing::TestParamInfo<int64_t>& test) {
  return hwy::TargetName(test.param);
}

}  // namespace optape
