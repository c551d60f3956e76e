#pragma once

#include "jobs/diff/plan.h"

// Where one run is quantised and the other is not, their values are meant to
// differ. That is measured, and is no finding.

namespace optape {

// Such operators may keep their codes in wider integers.
bool is_named_as_quantised(const std::string& op);

// The run whose calls lead to the junction through codes, if only one's do.
std::optional<size_t> quantised_side(const Plan& plan,
                                     const Junction& junction);

// The first entry at which a module reads codes, or kNothing.
int64_t first_use_of_codes(const Outline& outline);

}  // namespace optape
