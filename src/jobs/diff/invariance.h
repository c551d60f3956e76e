#pragma once

#include "jobs/diff/plan.h"

namespace optape {

// Where a token first gets other bits for being in another batch.
struct Variance {
  TokenPair token;
  std::array<int64_t, 2> calls = {kNothing, kNothing};  // Of A and of B.
};

// For a junction of rows that are not identical, although all before it are.
Variance first_variance(const Plan& plan, const Junction& junction);

}  // namespace optape
