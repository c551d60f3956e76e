#pragma once

#include <vector>

#include "core/call.h"
#include "ops/estimate.h"

namespace optape {

// The coarsest rounding that a call's types and settings allow.
struct RoundingUnits {
  RoundingUnits(const Call& call, Numerics numerics);
  void include(DType dtype);

  // How far, relatively, a probe moves each input.
  double nudge() const { return storage + 8 * arithmetic; }

  double arithmetic = 0x1p-52;
  double storage = 0;
  double tiny = 0;
  int64_t longest_axis = 1;
  int64_t largest_input = 1;
};

// One real output, as several runs computed it.
struct Evidence {
  Tensor exact;
  std::vector<Tensor> probes;  // In float64, from nudged inputs.
  Tensor plain;  // In the recorded types, by an independent implementation.
  int64_t stored_additions = 0;
  double instability = 1;
};

Budget fallback_budget(const Evidence& evidence, const RoundingUnits& units);

}  // namespace optape
