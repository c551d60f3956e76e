#pragma once

#include <string>
#include <vector>

#include "jobs/selection.h"
#include "verify/verifier.h"

namespace optape {

struct BenchOptions {
  std::vector<std::string> engines;
  bool is_cold = false;
  double max_seconds = 2;  // Of timed runs, for one call on one engine.
  std::string baseline;
  bool measures_ceilings = false;
};

// Times one call of each group of equal ones, on each engine. The results are
// in the order of the groups' shares.
Results bench(const Source& source, const CallSelection& selection,
              const JudgingOptions& judging, const BenchOptions& options,
              const Progress& progress);

// Of each engine's time; and the order by the largest of a call's shares.
void set_shares(std::vector<CallResult>& calls);
void rank_by_share(std::vector<CallResult>& calls);

}  // namespace optape
