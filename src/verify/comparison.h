#pragma once

#include <optional>

#include "core/result.h"
#include "ops/estimate.h"

namespace optape {

struct Comparison {
  // Elements that are not the true value, and can be neither passed nor failed.
  int64_t undecided = 0;
  // Those for which the operator promises no value.
  int64_t unspecified = 0;
  std::optional<Mismatch> mismatch;
};

enum class Detail : uint8_t {
  kFull,
  kVerdictOnly,  // Stops soon after the first element that is outside.
};

// Checks every element of an output of the expected shape. One passes if it is
// the value of its type nearest to some number within the budget.
Comparison compare(const Estimate& expected, const Tensor& actual,
                   Detail detail = Detail::kFull);

}  // namespace optape
