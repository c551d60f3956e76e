#include "jobs/export/packing.h"

#include "core/error.h"
#include "formats/pack.h"
#include "sources/dumps/record.h"
#include "sources/perfdb/table.h"
#include "tape/folder.h"
#include "tape/journal.h"
#include "trace/environment.h"
#include "trace/log_files.h"

namespace optape {
namespace {

// Collects the members as open_source finds a source's files.
class Packer {
 public:
  explicit Packer(Path root) : root_(std::move(root)) {
    if (is_tape(root_)) {
      add_tape(root_, "");
      return;
    }
    const Path run = latest_run(root_);
    if (is_directory(symlink_status(run / "tape"))) {
      add_tape(run / "tape", "tape");
      add_logs(run / "trace");
    }
    add_dumps();
    if (members.empty()) add_tables();
  }

  PackMembers members;
  Words omissions;

 private:
  // A link could lead to any file of this machine.
  bool is_plain(const Path& file) {
    const std::filesystem::file_status found = symlink_status(file);
    if (exists(found) && !is_regular_file(found))
      omissions.push_back(file.string() + " is no plain file");
    return is_regular_file(found);
  }

  void add(const Path& file) {
    if (is_plain(file)) members[file.lexically_relative(root_)] = file;
  }

  // Adds a member, and returns the new file that is to hold its content.
  Path add_copy(const Path& name) {
    return members[name] = copies_.path() / std::to_string(members.size());
  }

  void add_tape(const Path& tape, const Path& name) {
    members[format_path(name)] = format_path(tape);
    if (is_plain(journal_path(tape)))
      write_file(add_copy(journal_path(name)), journal_without_arguments(tape));
    for (const int64_t stream : list_streams(tape)) {
      for (const int64_t segment : list_segments(stream_path(tape, stream)))
        members[segment_path(stream_path(name, stream), segment)] =
            segment_path(stream_path(tape, stream), segment);
    }
  }

  void add_logs(const Path& folder) {
    if (!is_directory(symlink_status(folder))) return;
    for (const LogFile& log : find_logs(folder, LogChoice::kAll)) {
      Path name = "trace" / log.path.filename();
      if (name.extension() == ".gz") name.replace_extension();
      if (is_plain(log.path))
        copy_log_without_environment(log.path, add_copy(name));
    }
  }

  void add_dumps() {
    const std::vector<DumpRecord> records = read_dump_records(root_);
    if (!records.empty()) add(root_ / kDumpSession);
    for (const DumpRecord& record : records) {
      const Path metadata = record.folder / kDumpMetadata;
      // Without this file the call would vanish, and no longer be damaged.
      if (is_plain(metadata))
        add(metadata);
      else
        write_file(add_copy(metadata.lexically_relative(root_)), "");
      for (const Path& file : record.tensor_files()) add(file);
    }
  }

  void add_tables() {
    for (const Path& file : table_files(root_)) {
      try {
        const Table is_a_table(file);
        add(file);
      } catch (const Error& error) {
        omissions.emplace_back(error.what());
      }
    }
  }

  Path root_;
  ScratchFolder copies_;
};

}  // namespace

Words pack_source(const Path& folder, const Path& pack) {
  const Packer packer(folder);
  write_pack(pack, packer.members);
  return packer.omissions;
}

}  // namespace optape
