#include "core/draft.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <random>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/interruption.h"
#include "core/text.h"

namespace optape {
namespace {

namespace fs = std::filesystem;
using Moves = std::vector<std::pair<Path, Path>>;

[[noreturn]] void fail_to_write(const Path& path, int error_number) {
  throw Error("cannot write {}: {}", path.string(),
              system_message(error_number));
}

// /dev/stdout may lead to a regular file, which the shell holds open.
bool is_stream(const Path& path) {
  std::error_code absent;
  const fs::file_status found = status(path, absent);
  const std::string name = absolute(path).lexically_normal();
  return (exists(found) && !is_regular_file(found)) ||
         name.starts_with("/dev/std") || name.starts_with("/dev/fd/") ||
         name.starts_with("/proc/");
}

// Also follows a link to a file that does not exist yet.
Path end_of_links(Path path) {
  constexpr int kMostLinks = 40;
  std::error_code absent;
  for (int i = 0; i < kMostLinks && is_symlink(path, absent); ++i)
    path = path.parent_path() / read_symlink(path);
  return path;
}

// Without links, and without the slash that may end the name of a folder.
Path real_path(const Path& path) {
  const Path real = weakly_canonical(absolute(path));
  return real.has_filename() ? real : real.parent_path();
}

// A rename works only within one file system, which this folder is on.
Path nearest_folder(Path path) {
  std::error_code absent;
  while (!is_directory(path, absent)) path = path.parent_path();
  return path;
}

void plan_moves(const Path& from, const Path& to, Moves& moves) {
  const fs::file_status old = symlink_status(to);
  const bool is_folder = is_directory(from);
  if (is_folder && is_directory(old)) {
    for (const auto& entry : fs::directory_iterator(from))
      plan_moves(entry.path(), to / entry.path().filename(), moves);
    return;
  }
  if (exists(old) && !is_symlink(old) && is_folder != is_directory(old))
    fail_to_write(to, is_folder ? ENOTDIR : EISDIR);
  moves.emplace_back(from, to);
}

}  // namespace

void write_in_place(const Path& path, std::span<const Bytes> pieces,
                    bool appends, const Path& name) {
  std::FILE* stream = std::fopen(path.c_str(), appends ? "abe" : "wbe");
  if (stream == nullptr) fail_to_write(name, errno);
  const off_t start = ftello(stream);
  const auto write = [&](Bytes piece) {
    return piece.empty() ||
           std::fwrite(piece.data(), piece.size(), 1, stream) == 1;
  };
  int error_number = std::ranges::all_of(pieces, write) ? 0 : errno;
  if (std::fclose(stream) != 0 && error_number == 0) error_number = errno;
  if (error_number == 0) return;
  std::error_code is_no_regular_file;
  if (appends && start >= 0) resize_file(path, start, is_no_regular_file);
  fail_to_write(name, error_number);
}

FileDraft::FileDraft(const Path& path, std::span<const Bytes> pieces)
    : name_(path) {
  if (is_stream(path)) {
    write_in_place(path, pieces, false, name_);
    return;
  }
  target_ = end_of_links(absolute(path));
  // A rename would also replace a file that its owner has made read-only.
  if (access(target_.c_str(), W_OK) != 0 && errno != ENOENT)
    fail_to_write(name_, errno);
  draft_ = target_.parent_path() /
           fmt::format(".optape-{}-{:x}", getpid(), std::random_device()());
  remove_on_signal(draft_);
  try {
    write_in_place(draft_, pieces, false, name_);
  } catch (const Error&) {
    discard();
    throw;
  }
}

FileDraft::~FileDraft() { discard(); }

void FileDraft::discard() {
  if (draft_.empty()) return;
  unlink(draft_.c_str());
  keep_on_signal(draft_);
}

void FileDraft::synchronize() const {
  if (!draft_.empty() &&
      fsync(File(draft_, File::Mode::kRead).descriptor()) != 0)
    fail_to_write(name_, errno);
}

void FileDraft::commit() {
  if (draft_.empty()) return;
  if (exists(target_)) permissions(draft_, status(target_).permissions());
  if (std::rename(draft_.c_str(), target_.c_str()) != 0)
    fail_to_write(name_, errno);
}

FolderDraft::FolderDraft(const Path& folder)
    : folder_(real_path(folder)),
      scratch_(nearest_folder(folder_)),
      path_(scratch_.path() / "draft") {}

void FolderDraft::commit() const {
  std::error_code error;
  create_directories(folder_.parent_path(), error);
  if (error) fail_to_write(folder_, error.value());
  move_into_place(path_, folder_);
}

void move_into_place(const Path& from, const Path& to) {
  Moves moves;
  plan_moves(from, to, moves);
  for (const auto& [source, target] : moves) {
    const fs::file_status old = symlink_status(target);
    if (is_symlink(old)) remove(target);
    if (is_regular_file(old)) permissions(source, old.permissions());
    if (std::rename(source.c_str(), target.c_str()) != 0)
      fail_to_write(target, errno);
  }
}

}  // namespace optape
