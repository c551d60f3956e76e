#include "formats/cursor.h"

#include <algorithm>

namespace optape {

Cursor::Cursor(const Path& path)
    : file_(path, File::Mode::kReadNamed), size_(file_.size()) {}

void Cursor::seek(uint64_t position) {
  if (position > static_cast<uint64_t>(size_)) {
    fail("offset {} lies beyond the file's {} bytes", position, size_);
  }
  position_ = static_cast<int64_t>(position);
}

void Cursor::skip(uint64_t count) {
  require(count);
  position_ += static_cast<int64_t>(count);
}

void Cursor::require(uint64_t count) const {
  if (count > static_cast<uint64_t>(remaining())) {
    fail("{} bytes are needed, but only {} remain", count, remaining());
  }
}

int64_t Cursor::extent() {
  const auto value = number<uint64_t>();
  if (value >> 60 != 0) fail("{} is not a possible size or offset", value);
  return static_cast<int64_t>(value);
}

std::string Cursor::text(uint64_t length) {
  require(length);
  std::string result(length, '\0');
  read(result.data(), std::ssize(result));
  return result;
}

std::string Cursor::text_within(uint64_t length, int64_t limit,
                                std::string_view what) {
  require(length);
  if (length > static_cast<uint64_t>(limit))
    fail("{} has {} bytes, and the limit is {}", what, length, limit);
  return text(length);
}

Array Cursor::array(const ArrayType& type) {
  try {
    require(type.byte_count());
  } catch (const InvalidCall& impossible_shape) {
    fail("{}", impossible_shape.what());
  }
  Array result = Array::empty(type);
  read(result.bytes.data(), result.bytes.numel());
  return result;
}

void Cursor::read(void* target, int64_t count) {
  constexpr int64_t kWindowSize = 1 << 16;
  require(count);
  const auto fetch = [&](void* memory, int64_t size) {
    if (file_.read(position_, memory, size) != size)
      fail("the file has shrunk");
  };
  if (count >= kWindowSize) {
    fetch(target, count);
  } else {
    if (position_ < window_start_ ||
        position_ + count > window_start_ + std::ssize(window_)) {
      window_start_ = position_;
      window_.resize(std::min(kWindowSize, remaining()));
      fetch(window_.data(), std::ssize(window_));
    }
    window_.copy(static_cast<char*>(target), count, position_ - window_start_);
  }
  position_ += count;
}

}  // namespace optape
