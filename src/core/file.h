#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace optape {

using Path = std::filesystem::path;
using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

// An open regular file. Links are not followed, so that a folder from a
// stranger cannot lead outside itself. New files are private to their owner.
// Failures throw an Error that names the path.
class File {
 public:
  // kReadNamed is for a file that the user named, and does follow links.
  enum class Mode { kRead, kUpdate, kCreate, kReplace, kReadNamed };

  File() = default;
  File(Path path, Mode mode);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const Path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  int64_t size() const;

  // Returns the bytes read: fewer than asked for only at the end of the file.
  int64_t read(int64_t offset, void* target, int64_t size) const;
  std::string read_all() const;
  void write(int64_t offset, std::span<const Bytes> pieces) const;
  void write(int64_t offset, std::string_view text) const;

 private:
  [[noreturn]] void fail(std::string_view action) const;

  Path path_;
  int descriptor_ = -1;
};

// Makes a folder that only its owner can enter, and any missing parents.
// Returns false if it exists.
bool create_private_folder(const Path& path);

// All of a file that the user named, which may be a link or a pipe.
std::string read_file(const Path& path);
// The same for text that people edit: without a byte order mark.
std::string read_text(const Path& path);
// Writes a file that the user named, with the usual permissions.
void write_file(const Path& path, std::span<const Bytes> pieces,
                bool appends = false);
void write_file(const Path& path, std::string_view text);

// Replaces a file, or what a link leads to, whole or not at all, even if the
// power fails. It keeps its permissions.
void replace_file(const Path& path, std::string_view text);

// A new private folder, which goes when this object does.
class ScratchFolder {
 public:
  explicit ScratchFolder(
      const Path& parent = std::filesystem::temp_directory_path());
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

}  // namespace optape
