#include "jobs/escapes.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "core/text.h"

namespace optape {
namespace {

// Empty if the process is gone.
std::string read_proc(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// Linux lists mappings a page at a time, by address, and stops without an error
// if the process exits or execs meanwhile. The stack lies above every library.
bool is_whole(const std::string& maps) {
  return maps.find("[stack]") != std::string::npos;
}

std::vector<pid_t> family_of(pid_t root) {
  std::vector<pid_t> family = {root};
  for (size_t i = 0; i < family.size(); ++i) {
    std::error_code gone;
    std::filesystem::directory_iterator thread(
        fmt::format("/proc/{}/task", family[i]), gone);
    for (; !gone && thread != end(thread); thread.increment(gone)) {
      std::istringstream children(read_proc(thread->path() / "children"));
      for (pid_t child = 0; children >> child;) family.push_back(child);
    }
  }
  return family;
}

}  // namespace

std::vector<std::string> EscapeWatch::poll() {
  std::vector<std::string> notes;
  for (const pid_t process : family_of(root_)) {
    if (settled_.contains(process)) continue;
    // First, since a process that has ended no longer tells its command.
    std::string command = read_proc(fmt::format("/proc/{}/cmdline", process));
    const std::string maps = read_proc(fmt::format("/proc/{}/maps", process));
    if (!is_whole(maps) || maps.find("/libtorch_cpu.so") == std::string::npos)
      continue;
    settled_.insert(process);
    // The hook loads its library before it lets PyTorch load.
    if (maps.find("/liboptape_recorder.so") != std::string::npos) continue;
    // Inductor loads what it has built, to see whether this processor runs it.
    if (command.find("cdll.LoadLibrary(") != std::string::npos) continue;
    std::ranges::replace(command, '\0', ' ');
    command.resize(std::min<size_t>(command.find_last_not_of(' ') + 1, 200));
    notes.push_back(fmt::format(
        "`{}` uses PyTorch but was not recorded. The hook reaches Python 3.9 "
        "or newer through PYTHONPATH: drop -I, -E and -S, keep PYTHONPATH and "
        "OPTAPE_RECORD in the environment, or use `with "
        "optape.recording(path):`",
        command));
  }
  return notes;
}

}  // namespace optape
