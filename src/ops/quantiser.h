#pragma once

#include "ops/quantised.h"

// Quantising as an operator. Several codes and scales may be right, so each
// estimate is the kernel's own output wherever that is one of them.

namespace optape {

struct QuantiserOptions {
  // Its format must be set. Without a scale, the kernel chooses one for each
  // block, and returns those unless its format holds them.
  Quantisation how;
  std::optional<DType> scale_format = std::nullopt;
  bool is_swizzled = false;
  std::optional<double> least_scale = std::nullopt;
  // The kernel's outputs, where they are known.
  Tensor codes = {};
  Tensor scales = {};
  Tensor zero_points = {};
};

// The codes of `x`, whose leading axes count as rows, then any scales that were
// chosen, and then any zero points. Throws InvalidCall.
std::vector<Estimate> quantise(const Evaluator& evaluator, const Estimate& x,
                               const QuantiserOptions& options);

}  // namespace optape
