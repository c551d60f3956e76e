#pragma once

#include "jobs/test/inputs.h"

namespace optape {

// Finds out which of the example's sizes are free, and which are tied to each
// other, by asking the reference. Equal sizes need not be related.
Axes find_axes(Subject& subject, const InputMaker& maker);

// The size of the groups that the axis is cut into, or 1. A base keeps two.
int64_t largest_divisor(const Axis& axis);

// Halves the bases of the axes, largest first, until no tensor has more than so
// many elements. Those in `kept` stay as they are.
Axes reduced(Axes axes, const InputMaker& maker, int64_t most_elements,
             const std::set<size_t>& kept = {});

// A probe is small enough for any interpreter at this size.
inline constexpr int64_t kSmallTensor = 8192;

}  // namespace optape
