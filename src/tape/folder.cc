#include "tape/folder.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "tape/journal.h"

namespace optape {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSignature = "optape tape ";

// The numbers n for which `path_of(folder, n)` is an entry of this type.
std::vector<int64_t> list_numbered(const Path& folder, fs::file_type type,
                                   Path (*path_of)(const Path&, int64_t)) {
  std::vector<int64_t> numbers;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    const auto number = parse_integer(name.substr(name.find('-') + 1));
    if (number && *number >= 0 && entry.symlink_status().type() == type &&
        path_of(folder, *number).filename() == name) {
      numbers.push_back(*number);
    }
  }
  if (error) {
    throw Error("cannot list {}: {}", folder.string(), error.message());
  }
  std::ranges::sort(numbers);
  return numbers;
}

bool has_segments(const Path& tape) {
  return std::ranges::any_of(list_streams(tape), [&](int64_t stream) {
    return !list_segments(stream_path(tape, stream)).empty();
  });
}

}  // namespace

bool is_tape(const Path& folder) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(format_path(folder), error))) {
    return false;
  }
  std::string start(kSignature.size(), '\0');
  File(format_path(folder), File::Mode::kRead)
      .read(0, start.data(), std::ssize(start));
  return start == kSignature;
}

void require_tape(const Path& folder) {
  if (!is_tape(folder)) {
    throw Error("{} is not a tape: {} is missing or damaged", folder.string(),
                format_path(folder).string());
  }
  std::string version = File(format_path(folder), File::Mode::kRead).read_all();
  version.erase(version.find_last_not_of("\r\n") + 1);
  version.erase(0, kSignature.size());
  if (parse_integer(version) != kTapeVersion) {
    throw Error(
        "{}: the tape has format version '{}' and this optape reads version "
        "{}; upgrade optape",
        format_path(folder).string(), version, kTapeVersion);
  }
}

void create_tape(const Path& folder) {
  if (!create_private_folder(folder) &&
      (exists(format_path(folder)) || has_segments(folder))) {
    throw Error("{} already holds a tape", folder.string());
  }
  create_journal(folder);
  File(format_path(folder), File::Mode::kCreate)
      .write(0, fmt::format("{}{}\n", kSignature, kTapeVersion));
}

void ensure_tape(const Path& folder) {
  if (is_tape(folder)) return;
  create_private_folder(folder.parent_path());
  const ScratchFolder scratch(folder.parent_path());
  create_tape(scratch.path() / "tape");
  std::error_code error;
  rename(scratch.path() / "tape", folder, error);
  if (error && !is_tape(folder))
    throw Error("cannot make the tape {}: {}", folder.string(),
                error.message());
}

void remove_segments(const Path& tape, int64_t stream) {
  const Path path = stream_path(tape, stream);
  for (const int64_t segment : list_segments(path))
    fs::remove(segment_path(path, segment));
}

void remove_tape(const Path& folder) {
  std::error_code not_empty;
  for (const int64_t stream : list_streams(folder)) {
    remove_segments(folder, stream);
    fs::remove(stream_path(folder, stream), not_empty);
  }
  fs::remove(switch_path(folder));
  fs::remove(journal_path(folder));
  fs::remove(format_path(folder));
  fs::remove(folder, not_empty);
}

Path pending_run(const Path& folder) { return folder / ".optape-pending"; }

Path latest_run(const Path& folder) {
  const Path pending = pending_run(folder);
  std::error_code absent;
  // The folder may be a stranger's, so no link is followed.
  const bool is_there = is_directory(symlink_status(pending, absent)) &&
                        is_directory(symlink_status(pending / "tape", absent));
  return is_there && has_segments(pending / "tape") ? pending : folder;
}

Path kept_tape_path(const Path& tape) { return tape.parent_path() / "kept"; }

Path format_path(const Path& tape) { return tape / "format"; }

Path journal_path(const Path& tape) { return tape / "journal"; }

Path switch_path(const Path& tape) { return tape / "switch"; }

Path stream_path(const Path& tape, int64_t stream) {
  return tape / fmt::format("stream-{}", stream);
}

Path segment_path(const Path& stream_folder, int64_t segment) {
  return stream_folder / fmt::format("segment-{:06}", segment);
}

std::vector<int64_t> list_streams(const Path& tape) {
  return list_numbered(tape, fs::file_type::directory, stream_path);
}

std::vector<int64_t> list_segments(const Path& stream_folder) {
  return list_numbered(stream_folder, fs::file_type::regular, segment_path);
}

}  // namespace optape
