#include "sources/packing.h"

#include "sources/source.h"
#include "tape/folder.h"
#include "tape/journal.h"

namespace optape {
namespace {

void pack_tape(const Path& tape, const Path& name, PackContents& contents) {
  contents.members[format_path(name)] = format_path(tape);
  if (contents.is_plain(journal_path(tape)))
    write_file(contents.add_copy(journal_path(name)),
               journal_without_arguments(tape));
  for (const int64_t stream : list_streams(tape)) {
    for (const int64_t segment : list_segments(stream_path(tape, stream)))
      contents.members[segment_path(stream_path(name, stream), segment)] =
          segment_path(stream_path(tape, stream), segment);
  }
}

}  // namespace

bool PackContents::is_plain(const Path& file) {
  const std::filesystem::file_status found = symlink_status(file);
  if (exists(found) && !is_regular_file(found))
    omissions.push_back(file.string() + " is no plain file");
  return is_regular_file(found);
}

void PackContents::add(const Path& file) {
  if (is_plain(file)) members[file.lexically_relative(root)] = file;
}

Path PackContents::add_copy(const Path& name) {
  return members[name] = copies_.path() / std::to_string(members.size());
}

Words pack_source(const Path& folder, const Path& pack) {
  PackContents contents(folder);
  if (is_tape(folder)) {
    pack_tape(folder, "", contents);
  } else {
    const Path tape = latest_run(folder) / "tape";
    if (is_directory(symlink_status(tape))) pack_tape(tape, "tape", contents);
    for (const SourceFormat& format : source_formats()) {
      if (format.pack != nullptr) format.pack(contents);
    }
  }
  write_pack(pack, contents.members);
  return contents.omissions;
}

}  // namespace optape
