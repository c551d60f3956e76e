#pragma once

#include <array>
#include <string>
#include <vector>

#include "tools/matmul_tests/options.h"
#include "tools/matmul_tests/tables.h"

namespace optape {

// One call of a suite.
struct MatmulTest {
  std::string name;
  std::string function;
  int64_t index;
  MatmulShape shape;
  std::array<bool, 3> is_dynamic;  // M, K, N
  const GpuSchedule* schedule;     // Or null.
  int64_t seed;  // Of lhs. The next are those of rhs and the accumulator.

  std::string description() const;
};

// Sizes as MLIR spells them, with `unknown` for a dynamic one.
struct MatrixSizes {
  std::string lhs;
  std::string rhs;
  std::string result;
};

struct Suite {
  // Throws UsageError for a suite that is empty or cannot be checked.
  explicit Suite(SuiteOptions given);

  MatrixSizes sizes_of(const MatmulTest& test,
                       const std::string& unknown) const;
  bool is_dialect_2024() const { return options.dialect == "2024"; }

  SuiteOptions options;  // With the shapes of --shapes-from as --mnk.
  const SuiteType* input;
  const SuiteType* accumulator;
  const Collection* collection;  // Or null.
  Words requirements;
  std::vector<MatmulTest> tests;
};

// Throws UsageError, with the choices.
void require_choice(std::string_view flag, const std::string& value,
                    const Words& choices);

}  // namespace optape
