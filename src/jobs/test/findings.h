#pragma once

#include "jobs/test/prober.h"
#include "jobs/test/size_rule.h"

// Sorts the failing probes into bugs, and finds out what each needs to show.

namespace optape {

struct Bug {
  // One thing without which the bug does not show.
  struct Need {
    Words keys;    // Of a probe's features. Any one of them will do.
    Words values;  // Those that were seen to show it.
    SizeRule rule = {};
    std::string differs_from =
        {};  // The key of an axis that it must not equal.
  };

  const ProbeResult* smallest;
  std::vector<Need> needs = {};
  int64_t probes = 1;
  bool needs_earlier_calls = false;
  bool spares_ones = false;  // It passes with an upstream gradient of ones.
  std::string trigger = {};  // "only when ..."
};

std::vector<Bug> find_bugs(Prober& prober, Subject& subject,
                           const InputMaker& maker);

std::string trigger_of(const Bug& finding, const InputMaker& maker);

}  // namespace optape
