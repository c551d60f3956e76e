// Preloaded, it spoils one write of a process, or all from there on.
//
//   FAIL_AT    which, counted from 1
//   FAIL_WITH  kill: after half of it; short: half of it is taken; full: half,
//              and then the disk is full

#include <dlfcn.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "0";
}

bool is_full = false;

bool is_the_one() {
  static int count = 0;
  if (++count != std::stoi(setting("FAIL_AT"))) return false;
  std::fputs("spoilt\n", stderr);
  is_full = setting("FAIL_WITH") == "full";
  return true;
}

void kill_if_asked() {
  if (setting("FAIL_WITH") == "kill") std::raise(SIGKILL);
}

int no_space() {
  errno = ENOSPC;
  return -1;
}

template <typename Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t pwritev(int file, const iovec* pieces, int count, off_t offset) {
  std::string bytes;
  for (int i = 0; i < count; ++i)
    bytes.append(static_cast<char*>(pieces[i].iov_base), pieces[i].iov_len);
  struct stat status {};
  fstat(file, &status);
  // What a file already has can be written over.
  if (is_full && offset + std::ssize(bytes) > status.st_size) return no_space();
  if (!is_the_one()) return pwrite(file, bytes.data(), bytes.size(), offset);
  const ssize_t written =
      pwrite(file, bytes.data(), (bytes.size() + 1) / 2, offset);
  kill_if_asked();
  return written;
}

size_t fwrite(const void* data, size_t size, size_t count, FILE* stream) {
  const auto write = real<decltype(fwrite)>("fwrite");
  if (fileno(stream) <= 2) return write(data, size, count, stream);
  if (!is_full && (!is_the_one() || setting("FAIL_WITH") == "short"))
    return write(data, size, count, stream);
  write(data, 1, size * count / 2, stream);
  std::fflush(stream);
  kill_if_asked();
  no_space();
  return 0;
}

int fsync(int file) {
  if (is_the_one()) kill_if_asked();
  return is_full ? no_space() : fdatasync(file);
}

int rename(const char* from, const char* to) noexcept {
  if (is_the_one()) kill_if_asked();
  return is_full ? no_space()
                 : real<int(const char*, const char*)>("rename")(from, to);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
