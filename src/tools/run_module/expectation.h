#pragma once

#include <string>

#include "core/text.h"
#include "formats/operand.h"

// --expected_output: a comparison by tolerances that the user picks, in the
// words of iree-run-module.

namespace optape {

struct Tolerances {
  // approximate, exact, or the absolute and relative of IREE before 3.12.
  std::string mode = "approximate";
  double f16 = 0.001;
  double bf16 = 0.01;
  double f32 = 0.0001;
  double f64 = 0.0001;
  double relative = 1e-5;
  Words given_flags;  // The names of those that the user gave.

  // Throws UsageError.
  void validate() const;
};

// A block of lines for each result that differs, or nothing. A null expectation
// accepts any result.
std::string describe_differences(const Operands& results,
                                 const Operands& expected,
                                 const Tolerances& tolerances);

}  // namespace optape
