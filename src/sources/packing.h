#pragma once

#include "core/text.h"
#include "formats/pack.h"

namespace optape {

// The files that go into the pack of a source's folder.
class PackContents {
 public:
  explicit PackContents(Path folder) : root(std::move(folder)) {}

  // Whether it is a regular file. A link could lead to any file of this
  // machine, and is noted as left out.
  bool is_plain(const Path& file);
  // Adds a file within the root, if it is plain.
  void add(const Path& file);
  // Adds a member of this name, and returns the new file that is to hold its
  // content.
  Path add_copy(const Path& name);

  const Path root;
  PackMembers members;
  Words omissions;  // A sentence for each file that could not be packed.

 private:
  ScratchFolder copies_;
};

// Packs the files of a source's folder that optape reads, and no others. The
// program's arguments and the values of its environment are left out of them.
// Returns the omissions.
Words pack_source(const Path& folder, const Path& pack);

}  // namespace optape
