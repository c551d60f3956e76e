#pragma once

#include "core/file.h"

// An output is written under a hidden name, and renamed once it is whole. So a
// failure leaves the old output as it was, and no part of a new one.

namespace optape {

// New content for a file, or for the file that a link leads to.
class FileDraft {
 public:
  // A device or a pipe cannot be replaced, and is written to at once.
  FileDraft(const Path& path, std::span<const Bytes> pieces);
  FileDraft(const FileDraft&) = delete;
  FileDraft& operator=(const FileDraft&) = delete;
  ~FileDraft();

  // Waits until the content is on the disk, where it survives a power failure.
  void synchronize() const;
  // The file keeps its permissions.
  void commit();

 private:
  void discard();

  Path name_;  // As the user gave it, for messages.
  Path target_;
  Path draft_;
};

// New files for a folder, which need not exist yet.
class FolderDraft {
 public:
  explicit FolderDraft(const Path& folder);

  // Where to write them. The writer creates this folder, and so chooses its
  // permissions.
  const Path& path() const { return path_; }
  // The files replace those of the same names, and all others stay.
  void commit() const;

 private:
  Path folder_;
  ScratchFolder scratch_;
  Path path_;
};

// Renames a file or a folder. Where `to` is a folder already, it receives the
// entries of `from`. Throws Error, before it has moved anything, if a file is
// to take the place of a folder or the other way round.
void move_into_place(const Path& from, const Path& to);

// Writes to the file itself, at its end if `appends`. What it could not append
// whole is taken back. `name` is the file's in messages.
void write_in_place(const Path& path, std::span<const Bytes> pieces,
                    bool appends, const Path& name);

}  // namespace optape
