#pragma once

#include "jobs/diff/outline.h"

namespace optape {

// One step through two outlines. `a` and `b` are places in them, or -1.
struct Link {
  enum class Kind : uint8_t {
    kPair,
    kAlone,
    // Follows calls that are alone, other than copies, and names their last.
    kGap,
  };

  Kind kind;
  int64_t a = -1;
  int64_t b = -1;
};

std::vector<Link> align(const Outline& a, const Outline& b);

}  // namespace optape
