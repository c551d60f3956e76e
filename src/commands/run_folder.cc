#include "commands/run_folder.h"

#include <algorithm>

#include "commands/report_file.h"
#include "core/draft.h"
#include "core/error.h"
#include "jobs/record.h"
#include "report/report_folder.h"
#include "sources/tape_source.h"
#include "tape/folder.h"

namespace optape {
namespace {

// This file says that the earlier run is gone, and that whatever lies in its
// place already belongs to the pending one.
Path moving_mark(const Path& pending) { return pending / "moving"; }

}  // namespace

bool RunFolder::has_recorded(const Path& run) const {
  try {
    if (is_tape(run / "tape") && open_tape(run / "tape")->size() > 0)
      return true;
  } catch (const Error&) {
    return true;  // Another version of optape may be able to read it.
  }
  return logs_.has_records(run / "trace");
}

void RunFolder::remove_run(const Path& folder) const {
  remove_report(folder);
  logs_.remove(folder / "trace");
  for (const Path& tape : {folder / "tape", kept_tape_path(folder / "tape")}) {
    if (is_tape(tape)) remove_tape(tape);
  }
}

// If this is killed at any point, a second call finishes it.
void RunFolder::promote_pending_run(const Path& folder) const {
  const Path pending = pending_run(folder);
  if (!exists(moving_mark(pending))) {
    remove_run(folder);
    const File mark(moving_mark(pending), File::Mode::kCreate);
  }
  for (const char* part : {"trace", "kept", "tape"}) {
    if (exists(pending / part)) move_into_place(pending / part, folder / part);
  }
  remove_all(pending);
}

RunFolder::RunFolder(Path folder, bool overwrites, const LogReader& logs)
    : logs_(logs),
      folder_(std::move(folder)),
      is_new_(create_private_folder(folder_)),
      place_(folder_) {
  const std::string name = folder_;
  if (!is_directory(folder_))
    throw UsageError("{} is not a folder; choose another with -o", name);
  if (is_new_) return;
  if (!overwrites)
    throw UsageError("{} exists; add --overwrite, or choose another with -o",
                     name);
  const Path pending = pending_run(folder_);
  if (is_being_recorded(folder_ / "tape") ||
      is_being_recorded(pending / "tape"))
    throw UsageError(
        "another run is still recording to {}; choose another with -o", name);
  require_room_for_report(folder_);
  // A run that was killed is the earlier one now, if it recorded anything.
  if (is_directory(symlink_status(pending)) &&
      (exists(moving_mark(pending)) || has_recorded(pending)))
    promote_pending_run(folder_);
  remove_all(pending);
  const bool is_worth_keeping =
      has_recorded(folder_) ||
      (!is_tape(folder_ / "tape") && exists(report_path(folder_)));
  if (!is_worth_keeping) {
    remove_run(folder_);
    return;
  }
  place_ = pending;
  create_private_folder(place_);
}

void RunFolder::replace_earlier_run() {
  if (!keeps_earlier_run() || !has_recorded(place_)) return;
  promote_pending_run(folder_);
  place_ = folder_;
}

void RunFolder::discard() const {
  remove_run(place_);
  std::error_code is_not_empty;
  if (is_new_ || keeps_earlier_run()) remove(place_, is_not_empty);
}

}  // namespace optape
