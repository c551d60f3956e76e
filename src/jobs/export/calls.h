#pragma once

#include "core/draft.h"
#include "jobs/selection.h"

namespace optape {

struct Exported {
  int64_t count = 0;
  std::vector<Notice> notices;  // Of the source, and for each call left out.
  bool has_damaged_call = false;
};

// Loads each selected call and hands it to `write`, which throws Unsupported to
// leave it out.
Exported export_each(const Source& source, const CallSelection& selection,
                     const std::function<void(const Call&)>& write);

// Commits the draft unless a call was damaged, for the rest would be taken for
// all. The count is then 0.
Exported commit_if_whole(const FolderDraft& draft, Exported exported);

Exported export_tape(const Source& source, const CallSelection& selection,
                     const Path& folder);

}  // namespace optape
