#pragma once

#include "core/text.h"
#include "tape/recorder.h"

namespace optape {

// Where the environment wants a library's calls: on the tape of `optape run`,
// or on that of OPTAPE_LOGLEVEL=10.
struct Dumping {
  Path tape;
  RecorderLimits limits;
  Words include;
  Words exclude;
  bool exports = false;

  // Nothing where it wants none. Makes the tape if need be. Throws Error for a
  // variable that is not valid.
  static std::optional<Dumping> from_environment();

  // By the globs, which may match "f", "Class.f" or the whole op.
  bool selects(const Call& call) const;
  // After a process has closed its stream.
  void finish(int64_t stream) const;
};

// OPTAPE_LOGLEVEL. Throws Error if it is no level.
int64_t log_level();

}  // namespace optape
