#pragma once

#include <memory>
#include <set>
#include <string>

#include "core/draft.h"

namespace optape {

// A name from a log, fit to be part of one file's name.
std::string safe_name(std::string_view name);
std::string url_of(std::string_view relative_path);

// A file that is written piece by piece.
class Appender {
 public:
  explicit Appender(File file = {}) : file_(std::move(file)) {}
  void add(std::string_view text);
  void flush();
  // Adds all that `other` has received.
  void add_all(Appender& other);

 private:
  File file_;
  std::string buffer_;
  int64_t size_ = 0;
};

// Files go to a draft, and take their places only when all are written. So a
// failure spoils no older report, and the input may be one of its files.
class ReportFolder {
 public:
  // With an empty path nothing is written.
  explicit ReportFolder(Path folder);

  bool has(const std::string& name) const { return names_.contains(name); }
  void write(const std::string& name, std::string_view text);
  Appender open(const std::string& name);
  // One that is no part of the report.
  Appender open_scratch();
  std::string read(const std::string& name) const;

  // Throws Error if a file that optape did not write is in the way, unless
  // `overwrites`.
  void commit(bool overwrites);

 private:
  Path folder_;
  std::unique_ptr<FolderDraft> draft_;
  std::set<std::string> names_;
  std::set<Path> folders_;
};

// Removes the files of a report, and the folders that this leaves empty.
void remove_report(const Path& folder);

}  // namespace optape
