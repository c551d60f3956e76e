#pragma once

#include "core/text.h"
#include "jobs/selection.h"
#include "verify/verifier.h"

namespace optape {

struct DatabaseReplay {
  Path database;
  Words types;  // None: all.
  int64_t repeats = 30;
  bool takes_only_missing = false;
  bool fails_fast = false;
  std::string engine;
  bool falls_back_on_torch = false;  // For the types that the engine lacks.
  double max_bytes = 0;              // 0: a sixth of the machine's memory.
  double max_gflop = 0;              // 0: no limit.
  Words assumptions;                 // As --assume takes them.
  Path target;  // The folder that gets the measurements, if any.
  // Set if shards have run the rows, so that only writing is left.
  const Results* measured = nullptr;
  std::function<void(const std::string&)> print;  // Gets each line of progress.
};

// Rebuilds, runs, judges and times each row.
Results replay_database(const DatabaseReplay& options,
                        const CallSelection& selection,
                        const JudgingOptions& judging);

}  // namespace optape
