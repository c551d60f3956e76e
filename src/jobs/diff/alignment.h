#pragma once

#include <array>

#include "jobs/diff/outline.h"

namespace optape {

// One step through two outlines. `a` and `b` are places in them.
struct Link {
  enum class Kind : uint8_t {
    kPair,
    kAlone,
    kRepeated,  // The other run makes the very same call, somewhere else.
    kJunction,  // For these two, `a` is a place in the plan's list of them.
    kGap,
  };

  Kind kind;
  int64_t a = kNothing;
  int64_t b = kNothing;

  int64_t place(size_t side) const { return side == 0 ? a : b; }
  size_t first_side() const { return a == kNothing ? 1 : 0; }
  static Link of_one(Kind kind, size_t side, int64_t place) {
    return side == 0 ? Link{kind, place, kNothing}
                     : Link{kind, kNothing, place};
  }
};

// For each entry, the entry of the other run that is the very same call. Only
// pairs in which one `is_free` of the order of calls are found.
std::array<Shape, 2> pair_by_content(
    const Outline& a, const Outline& b,
    const std::function<bool(const Entry&)>& is_free);

// Links every entry once, in order. It makes no junctions and no gaps.
std::vector<Link> align(const Outline& a, const Outline& b,
                        const std::array<Shape, 2>& repeats);

}  // namespace optape
