#pragma once

#include "jobs/diff/diff.h"

// What quantising lost, by module. Both are empty if nothing was quantised.

namespace optape {

std::string losses_as_text(const Diff& diff);
std::string loss_svg(const Diff& diff);

}  // namespace optape
