#pragma once

#include <optional>
#include <vector>

#include "ops/codes.h"

// Judges the scales that a quantiser chose. Libraries differ in how they derive
// a scale, but each does so one way throughout a tensor.

namespace optape {

// One block of the input, and what the kernel chose for it.
struct ScaledBlock {
  double low = INFINITY;
  double high = -INFINITY;
  bool is_finite = true;
  double scale = NAN;
  double zero_point = NAN;
};

struct ScaleChoice {
  CodeRange codes;
  DType dtype;  // Of a stored scale.
  double global_scale = 1;
  std::optional<double> least = std::nullopt;
  double slack = 0;  // The relative error of computing a scale.
  bool chooses_zero_points = false;
  double middle = 0;  // The code of 0 where the range is symmetric.

  // Finds the convention that most blocks follow, and gives each of the others
  // the scale and the zero point that it should have.
  void correct(std::vector<ScaledBlock>& blocks) const;
};

}  // namespace optape
