#pragma once

#include "jobs/selection.h"

namespace optape {

struct Exported {
  int64_t count = 0;
  std::vector<Notice> notices;  // Of the source, and for each call left out.
};

// Writes the selected calls as level-10 dumps. `is_beside_tape` says that the
// source is the tape within that root.
Exported export_dumps(const Source& source, const CallSelection& selection,
                      const Path& root, bool is_beside_tape = false);

Exported export_tape(const Source& source, const CallSelection& selection,
                     const Path& folder);

}  // namespace optape
