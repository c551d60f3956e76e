#include <gtest/gtest.h>

#include <cstring>

#include "kernels/gemm.h"
#include "tools/matmul_tests/suite_source.h"
#include "verify/verifier.h"

namespace optape {
namespace {

// The depth of a tile decides how a sum is rounded, and so shows in its bits.
TEST(Suite, TheCpuEngineMultipliesWithTheTilesOfTheCollection) {
  SuiteOptions options;
  options.lhs_rhs_type = "f32";
  options.mnk = {"40,70,100"};
  options.compilation_info = "LLVMGPUMatmulSimt";
  options.data = {"normal"};
  const std::unique_ptr<Source> suite = open_suite(options);
  Verifier verifier({});
  const std::unique_ptr<Engine> engine =
      make_engine("cpu", verifier.engine_context());
  const Shape depths = {32, 8, 32, 32, 4, 4, 8};
  ASSERT_EQ(suite->size(), std::ssize(depths));
  for (int64_t i = 0; i < suite->size(); ++i) {
    Call call = suite->call(i);
    load_inputs(call);
    const Tensor result =
        elements_of(engine->run(call, {}).outcome.results.at(0));
    for (const int64_t depth : {0, 4, 8, 32}) {
      const Tensor product = Tensor::empty(DType::kF32, result.shape());
      gemm(elements_of(call.arguments[0].value),
           elements_of(call.arguments[1].value), product,
           {.schedule = {.depth = depth}});
      EXPECT_EQ(
          std::memcmp(product.data(), result.data(), result.byte_count()) == 0,
          depth == depths[i])
          << call.id << " beside depth " << depth;
    }
  }
}

}  // namespace
}  // namespace optape
