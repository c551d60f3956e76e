#include "core/interruption.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <mutex>

namespace optape {
namespace {

// A handler may not allocate or lock, so the paths lie ready.
struct Doomed {
  std::atomic<bool> is_set = false;
  std::array<char, PATH_MAX> path{};
};

std::array<Doomed, 32> doomed;
std::mutex doomed_mutex;
std::atomic<bool> is_armed = false;

void remove_tree(int parent, const char* name) {
  if (unlinkat(parent, name, 0) == 0) return;
  const int folder = openat(parent, name, O_DIRECTORY | O_NOFOLLOW);
  if (folder < 0) return;
  alignas(dirent64) std::array<char, 1024> entries{};
  for (ssize_t size = 0;
       (size = getdents64(folder, entries.data(), entries.size())) > 0;) {
    for (ssize_t at = 0; at < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      const std::string_view own = entry->d_name;
      if (own != "." && own != "..") remove_tree(folder, entry->d_name);
      at += entry->d_reclen;
    }
  }
  close(folder);
  unlinkat(parent, name, AT_REMOVEDIR);
}

void end_by(int signal_number) {
  for (const Doomed& folder : doomed) {
    if (folder.is_set) remove_tree(AT_FDCWD, folder.path.data());
  }
  if (signal_number == SIGINT) {
    constexpr std::string_view kText = "\noptape: interrupted\n";
    [[maybe_unused]] const ssize_t written =
        write(STDERR_FILENO, kText.data(), kText.size());
  }
  // So a shell knows to leave its loop.
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

}  // namespace

void end_cleanly_on_signals() {
  is_armed = true;
  for (const int signal_number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    // Under nohup, or in the background, it stays ignored.
    if (std::signal(signal_number, end_by) == SIG_IGN)
      std::signal(signal_number, SIG_IGN);
  }
  // A write beyond `ulimit -f` then fails as one to a full disk does. Unlike
  // SIG_IGN, a handler is not inherited by the recorded program.
  if (std::signal(SIGXFSZ, [](int) {}) == SIG_IGN)
    std::signal(SIGXFSZ, SIG_IGN);
}

void remove_on_signal(const std::string& folder) {
  if (!is_armed || folder.size() >= PATH_MAX) return;
  const std::lock_guard lock(doomed_mutex);
  for (Doomed& place : doomed) {
    if (place.is_set) continue;
    place.path[folder.copy(place.path.data(), folder.size())] = '\0';
    place.is_set = true;
    return;
  }
}

void keep_on_signal(const std::string& folder) {
  if (!is_armed) return;
  const std::lock_guard lock(doomed_mutex);
  for (Doomed& place : doomed) {
    if (place.is_set && folder == place.path.data()) place.is_set = false;
  }
}

}  // namespace optape
