#include "core/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <memory>
#include <utility>
#include <vector>

#include "core/draft.h"
#include "core/error.h"
#include "core/interruption.h"
#include "core/text.h"

namespace optape {
namespace {

struct StreamCloser {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};
using Stream = std::unique_ptr<std::FILE, StreamCloser>;

std::string read_whole(const Path& path, bool is_text) {
  const Stream stream(std::fopen(path.c_str(), "rbe"));
  std::string content;
  std::array<char, 1 << 16> block;
  while (stream && std::feof(stream.get()) == 0 &&
         std::ferror(stream.get()) == 0) {
    const std::string_view piece(
        block.data(), std::fread(block.data(), 1, block.size(), stream.get()));
    if (is_text && piece.find('\0') != std::string::npos)
      throw Error("{} is binary or UTF-16; save it as UTF-8 text",
                  path.string());
    content += piece;
  }
  if (!stream || std::ferror(stream.get()) != 0) {
    throw Error("cannot read {}: {}", path.string(), system_message(errno));
  }
  return content;
}

}  // namespace

File::File(Path path, Mode mode) : path_(std::move(path)) {
  constexpr std::array<int, 5> kFlags = {O_RDONLY, O_RDWR,
                                         O_RDWR | O_CREAT | O_EXCL,
                                         O_RDWR | O_CREAT | O_TRUNC, O_RDONLY};
  const int links = mode == Mode::kReadNamed ? 0 : O_NOFOLLOW;
  // Without O_NONBLOCK a FIFO in the file's place would hang the open.
  descriptor_ = open(
      path_.c_str(),
      kFlags[static_cast<size_t>(mode)] | O_CLOEXEC | links | O_NONBLOCK, 0600);
  if (descriptor_ < 0) fail("open");
}

File::File(File&& other) noexcept { *this = std::move(other); }

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

int64_t File::size() const {
  struct stat status {};
  if (fstat(descriptor_, &status) != 0) fail("examine");
  if (!S_ISREG(status.st_mode)) {
    throw Error("{} is not a regular file", path_.string());
  }
  return status.st_size;
}

int64_t File::read(int64_t offset, void* target, int64_t size) const {
  int64_t done = 0;
  while (done < size) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(target) + done,
                                size - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail("read");
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

std::string File::read_all() const {
  std::string text(size(), '\0');
  text.resize(read(0, text.data(), std::ssize(text)));
  return text;
}

void File::write(int64_t offset, std::span<const Bytes> pieces) const {
  std::vector<iovec> vectors;
  vectors.reserve(pieces.size());
  for (const Bytes piece : pieces) {
    auto* start = const_cast<std::byte*>(piece.data());
    if (!vectors.empty() && static_cast<std::byte*>(vectors.back().iov_base) +
                                    vectors.back().iov_len ==
                                start) {
      vectors.back().iov_len += piece.size();
    } else if (!piece.empty()) {
      vectors.push_back({start, piece.size()});
    }
  }
  for (std::span<iovec> left = vectors; !left.empty();) {
    const int batch = static_cast<int>(std::min<size_t>(left.size(), IOV_MAX));
    const ssize_t count = pwritev(descriptor_, left.data(), batch, offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("write");
    offset += count;
    auto written = static_cast<size_t>(count);
    for (; !left.empty() && written >= left[0].iov_len;
         left = left.subspan(1)) {
      written -= left[0].iov_len;
    }
    if (written > 0) {
      left[0] = {static_cast<char*>(left[0].iov_base) + written,
                 left[0].iov_len - written};
    }
  }
}

void File::write(int64_t offset, std::string_view text) const {
  write(offset, std::array{bytes_of(text)});
}

void File::fail(std::string_view action) const {
  const std::string cause =
      errno == ELOOP ? "it is a symbolic link" : system_message(errno);
  throw Error("cannot {} {}: {}", action, path_.string(), cause);
}

bool create_private_folder(const Path& path) {
  const Path folder = path.has_filename() ? path : path.parent_path();
  std::error_code reported_by_mkdir;
  create_directories(folder.parent_path(), reported_by_mkdir);
  if (mkdir(folder.c_str(), 0700) == 0) return true;
  if (errno == EEXIST) return false;
  throw Error("cannot create {}: {}", path.string(), system_message(errno));
}

std::string read_file(const Path& path) { return read_whole(path, false); }

std::string read_text(const Path& path) {
  std::string text = read_whole(path, true);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

void write_file(const Path& path, std::span<const Bytes> pieces, bool appends) {
  if (appends) return write_in_place(path, pieces, true, path);
  FileDraft(path, pieces).commit();
}

void write_file(const Path& path, std::string_view text) {
  write_file(path, std::array{bytes_of(text)});
}

void replace_file(const Path& path, std::string_view text) {
  FileDraft draft(path, std::array{bytes_of(text)});
  draft.synchronize();
  draft.commit();
}

ScratchFolder::ScratchFolder(const Path& parent) {
  // Readers pass over hidden folders, and so over one that a kill left behind.
  std::string name = absolute(parent) / ".optape-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw Error("cannot create a folder in {}: {}", parent.string(),
                system_message(errno));
  }
  path_ = name;
  remove_on_signal(name);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
  keep_on_signal(path_);
}

}  // namespace optape
