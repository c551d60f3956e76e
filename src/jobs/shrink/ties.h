#pragma once

#include "jobs/shrink/cutting.h"

// In a quantised call, one size may show as so many values, half as many bytes,
// and a scale for every 32.

namespace optape {

// Whether some tensor holds codes, or is named as their scale.
bool looks_quantised(const Arguments& arguments);

// The argument that says how many values share a scale, or 0.
int64_t group_size_in(const Arguments& arguments);
bool names_group_size(const std::string& name);

// Takes from `loose` the smallest sets of axes that can change together, each
// in its ratio to the first. `is_valid` also gets the size of that first.
std::vector<SizeSlots> take_tied_sets(
    Call call, SizeSlots& loose, int64_t group_size,
    const std::function<bool(const SizeSlots&, int64_t)>& is_valid);

}  // namespace optape
