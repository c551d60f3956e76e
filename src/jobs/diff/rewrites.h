#pragma once

#include "jobs/diff/plan.h"

// Within rewritten code, two calls of one operator need not compute the same
// thing. So the pairs around unpaired calls are taken apart again, and only
// what the whole stretch gives is compared.

namespace optape {

struct Rewrites {
  std::vector<Link> links;
  std::vector<Gap> gaps;
  std::array<Shape, 2> gaps_of;  // By entry.
};

// `is_in_module` says of each entry whether boundaries enclose it in both runs.
Rewrites find_rewrites(const std::array<const Outline*, 2>& outlines,
                       const std::vector<Link>& links,
                       const std::array<std::vector<bool>, 2>& is_in_module);

}  // namespace optape
