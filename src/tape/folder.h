#pragma once

#include <cstdint>
#include <vector>

#include "core/file.h"

// The files of a tape. docs/tape-format.md describes them.

namespace optape {

inline constexpr int64_t kTapeVersion = 1;

// Whether the folder claims to be a tape, of any version.
bool is_tape(const Path& folder);

// Throws unless the folder is a tape that this build can read.
void require_tape(const Path& folder);

// Makes a tape in a folder that holds none, and the folder if need be.
void create_tape(const Path& folder);

// The same unless it is there, or another process is quicker.
void ensure_tape(const Path& folder);

// Its folder stays, so that its number is not given out again.
void remove_segments(const Path& tape, int64_t stream);

// Deletes the files of a tape, and the folder if nothing else is in it.
void remove_tape(const Path& folder);

// Where `run --overwrite` records while `folder` still holds an earlier run.
Path pending_run(const Path& folder);
// That folder, if a run that is going on or was killed has recorded into it.
// Otherwise `folder` itself.
Path latest_run(const Path& folder);

// Where `run --keep failures` gathers what is to replace `tape` at the end.
Path kept_tape_path(const Path& tape);

Path format_path(const Path& tape);
Path journal_path(const Path& tape);
// One byte, which `optape run` flips to turn recording on and off.
Path switch_path(const Path& tape);
Path stream_path(const Path& tape, int64_t stream);
Path segment_path(const Path& stream_folder, int64_t segment);

// The numbers of the streams and segments that are there, ascending.
std::vector<int64_t> list_streams(const Path& tape);
std::vector<int64_t> list_segments(const Path& stream_folder);

}  // namespace optape
