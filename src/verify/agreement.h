#pragma once

#include "core/result.h"

// Whether a replay gave the recorded outputs. That says nothing of which is
// right.

namespace optape {

struct AgreementRule {
  enum class Kind : uint8_t {
    kRounding,  // A budget from types and sizes alone.
    kTolerance,
    kExact,
  };
  Kind kind = Kind::kRounding;
  double relative = 0;
  double absolute = 0;
};

// Both outcomes are loaded. With `omits_unspecified`, a new result of None
// stands for one whose content is unspecified.
Judgement judge_agreement(const Call& recorded, const Outcome& replayed,
                          const AgreementRule& rule, bool omits_unspecified);

}  // namespace optape
