#include "report/report_folder.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "report/html.h"
#include "report/manifest.h"

namespace optape {
namespace {

constexpr int64_t kBlock = 1 << 17;

// The manifest may be a stranger's.
bool stays_within(const Path& folder, const Path& name) {
  Path path = folder;
  for (const Path& part : name) {
    if (part == ".." || part == "/" ||
        (path != folder && !is_directory(symlink_status(path))))
      return false;
    path /= part;
  }
  return !name.empty() && !is_directory(symlink_status(path));
}

std::set<std::string> files_of_report(const Path& folder) {
  std::set<std::string> names = {kReportManifest};
  if (is_html_report(folder / "index.html")) names.insert("index.html");
  if (!is_regular_file(symlink_status(folder / kReportManifest))) return names;
  for (const std::string& name :
       split(File(folder / kReportManifest, File::Mode::kRead).read_all(),
             '\n')) {
    if (name != "index.html" && stays_within(folder, name)) names.insert(name);
  }
  return names;
}

// Also removes the folders that this leaves empty.
void remove_files(const Path& folder, const std::set<std::string>& names) {
  std::set<Path, std::greater<>> folders;
  for (const Path name : names) {
    remove(folder / name);
    for (Path above = name.parent_path(); !above.empty();
         above = above.parent_path())
      folders.insert(folder / above);
  }
  std::error_code is_not_empty;
  for (const Path& inner : folders) remove(inner, is_not_empty);
}

}  // namespace

std::string safe_name(std::string_view name) {
  constexpr size_t kLongest = 160;
  std::string safe = printable(name.substr(0, kLongest));
  safe.resize(std::min(safe.size(), kLongest));
  safe = printable(safe);
  std::ranges::replace_if(
      safe,
      [](char c) {
        return std::string_view("/\\<>:\"|?*").find(c) !=
               std::string_view::npos;
      },
      '_');
  if (safe.empty() || safe[0] == '.') safe.insert(0, "_");
  return safe;
}

std::string url_of(std::string_view relative_path) {
  std::string url;
  for (const unsigned char c : relative_path) {
    if (std::isalnum(c) != 0 || c == '/' || c == '-' || c == '_' || c == '.')
      url += static_cast<char>(c);
    else
      url += fmt::format("%{:02X}", c);
  }
  return url;
}

void Appender::add(std::string_view text) {
  if (file_.descriptor() < 0) return;
  buffer_ += text;
  if (std::ssize(buffer_) >= kBlock) flush();
}

void Appender::flush() {
  if (buffer_.empty()) return;
  file_.write(size_, buffer_);
  size_ += std::ssize(buffer_);
  buffer_.clear();
}

void Appender::add_all(Appender& other) {
  other.flush();
  std::string block(kBlock, '\0');
  for (int64_t at = 0; at < other.size_; at += kBlock)
    add({block.data(),
         static_cast<size_t>(other.file_.read(at, block.data(), kBlock))});
}

ReportFolder::ReportFolder(Path folder) : folder_(std::move(folder)) {
  if (folder_.empty()) return;
  draft_ = std::make_unique<FolderDraft>(folder_);
  create_private_folder(draft_->path());
}

Appender ReportFolder::open(const std::string& name) {
  if (!draft_) return Appender();
  const Path path = draft_->path() / name;
  if (folders_.insert(path.parent_path()).second)
    create_private_folder(path.parent_path());
  names_.insert(name);
  return Appender(File(path, File::Mode::kReplace));
}

Appender ReportFolder::open_scratch() {
  if (!draft_) return Appender();
  File file(draft_->path() / ".scratch", File::Mode::kCreate);
  remove(file.path());
  return Appender(std::move(file));
}

void ReportFolder::write(const std::string& name, std::string_view text) {
  Appender file = open(name);
  file.add(text);
  file.flush();
}

std::string ReportFolder::read(const std::string& name) const {
  return has(name) ? File(draft_->path() / name, File::Mode::kRead).read_all()
                   : "";
}

void ReportFolder::commit(bool overwrites) {
  if (!draft_) return;
  std::set<std::string> own = files_of_report(folder_);
  for (const std::string& name : names_) {
    if (!overwrites && !own.contains(name) &&
        exists(symlink_status(folder_ / name)))
      throw Error("{} is not optape's; move it, or add --overwrite",
                  (folder_ / name).string());
  }
  if (names_.size() > 1)
    write(kReportManifest, join({names_.begin(), names_.end()}, "\n") + "\n");
  draft_->commit();
  draft_.reset();
  std::erase_if(own, [&](const std::string& name) {
    return has(name) || !stays_within(folder_, name);
  });
  remove_files(folder_, own);
}

void remove_report(const Path& folder) {
  remove_files(folder, files_of_report(folder));
}

}  // namespace optape
