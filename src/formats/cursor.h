#pragma once

#include <string>

#include "core/error.h"
#include "core/file.h"
#include "formats/array.h"

namespace optape {

// Reads a binary file that the user named, from front to back or by seeking.
// Numbers are little-endian. Nothing is allocated for a length that the file
// cannot back, and every failure names the file and the offset.
class Cursor {
 public:
  explicit Cursor(const Path& path);

  const Path& path() const { return file_.path(); }
  int64_t size() const { return size_; }
  int64_t position() const { return position_; }
  int64_t remaining() const { return size_ - position_; }

  void seek(uint64_t position);
  void skip(uint64_t count);
  // Throws unless this many bytes remain.
  void require(uint64_t count) const;

  template <typename Number>
  Number number() {
    Number result{};
    read(&result, sizeof result);
    return result;
  }
  // A u64 that must be a possible size or offset.
  int64_t extent();
  std::string text(uint64_t length);
  // The same for a header or a name, which has a limit.
  std::string text_within(uint64_t length, int64_t limit,
                          std::string_view what);
  Array array(const ArrayType& type);

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format,
                         Args&&... args) const {
    throw Error("{}, at byte {}: {}", path().string(), position_,
                fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  void read(void* target, int64_t count);

  File file_;
  int64_t size_;
  int64_t position_ = 0;
  // Headers are read a few bytes at a time.
  std::string window_;
  int64_t window_start_ = 0;
};

}  // namespace optape
