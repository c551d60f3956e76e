#pragma once

#include "ops/estimate.h"

// Sums of over a million terms. They are read a block at a time, since a copy
// in float64 would take several times the memory of the call itself.

namespace optape {

inline bool is_long(const Tensor& rows) { return rows.dim(1) > (1 << 20); }

// What is summed for each element.
enum class Term : uint8_t { kPlain, kAbsolute, kSquare };

// One column, with the sum of each row's terms. `centers`, a column, is first
// subtracted from the elements.
Estimate sum_long_rows(const Evaluator& evaluator, const Tensor& rows,
                       Term term, DType dtype,
                       const Estimate* centers = nullptr);

}  // namespace optape
