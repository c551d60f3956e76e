#pragma once

#include "jobs/selection.h"

namespace optape {

struct Exported {
  int64_t count = 0;
  std::vector<Notice> notices;  // Of the source, and for each call left out.
  bool has_damaged_call = false;
};

// These two write the selected calls, as level-10 dumps and as a tape. If one
// of them is damaged they write nothing, and the count is 0: the rest would be
// taken for all.
Exported export_dumps(const Source& source, const CallSelection& selection,
                      const Path& root);
Exported export_tape(const Source& source, const CallSelection& selection,
                     const Path& folder);

// Adds dumps to the root within which the source is the tape. Other processes
// may be adding theirs.
void add_dumps_beside_tape(const Source& tape, const CallSelection& selection,
                           const Path& root);

}  // namespace optape
