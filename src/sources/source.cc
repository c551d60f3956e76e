#include "sources/source.h"

#include "core/error.h"
#include "sources/matmul_suite/suite_source.h"
#include "sources/tape/tape_source.h"
#include "tape/folder.h"

namespace optape {

std::unique_ptr<Source> open_source(const Path& path) {
  std::error_code error;
  if (!exists(status(path, error))) {
    throw Error("cannot open {}: {}", path.string(), error.message());
  }
  if (is_regular_file(path)) {
    if (auto suite = open_suite_file(path)) return suite;
  }
  if (is_tape(path)) return open_tape(path);
  const Path inner = path / "tape";
  if (is_directory(symlink_status(inner, error))) return open_tape(inner);
  throw Error(
      "{} is neither a tape nor an output folder of `optape run`: it has no "
      "tape folder and no sound file named format",
      path.string());
}

}  // namespace optape
