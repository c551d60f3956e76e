#include "sources/source.h"

#include "core/error.h"
#include "sources/dumps/dump_source.h"
#include "sources/matmul_suite/suite_source.h"
#include "sources/perfdb/database.h"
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
  const bool has_tape = is_directory(symlink_status(inner, error));
  if (is_directory(path)) {
    if (auto source = open_dumps(path, has_tape ? open_tape(inner) : nullptr))
      return source;
  }
  if (auto database = open_database(path)) return database;
  throw NoCalls(
      "{} is neither a tape, an output folder of `optape run`, a dump nor a "
      "database: it has no "
      "tape folder, no sound file named format, no metadata.jsonl and no CSV "
      "file",
      path.string());
}

}  // namespace optape
