#include "core/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "core/error.h"
#include "core/file.h"
#include "core/text.h"
#include "core/variables.h"

namespace optape {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (const std::string& word : words) {
    pointers.push_back(const_cast<char*>(word.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_for(const Launch& launch) {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!launch.environment.contains(split(*entry, '=')[0])) {
      entries.emplace_back(*entry);
    }
  }
  for (const auto& [name, value] : launch.environment) {
    if (value) entries.push_back(name + "=" + *value);
  }
  return entries;
}

// A file in memory, which unlike a pipe never blocks its writer.
class Capture {
 public:
  Capture() : descriptor_(memfd_create("capture", MFD_CLOEXEC)) {
    if (descriptor_ < 0) {
      throw Error("cannot capture a program's output: {}",
                  system_message(errno));
    }
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  std::string content() const {
    std::string text(lseek(descriptor_, 0, SEEK_END), '\0');
    text.resize(
        std::max<ssize_t>(pread(descriptor_, text.data(), text.size(), 0), 0));
    return text;
  }

 private:
  int descriptor_;
};

bool ends_within(pid_t child, double seconds) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (;;) {
    siginfo_t state{};
    waitid(P_PID, child, &state, WEXITED | WNOHANG | WNOWAIT);
    if (state.si_pid != 0) return true;
    const std::chrono::duration<double> spent = Clock::now() - start;
    if (spent.count() > seconds) return false;
    // Waking this often costs a short run and a long one alike about 2%.
    std::this_thread::sleep_for(std::chrono::duration<double>(
        std::clamp(spent.count() / 50, 1e-4, 0.05)));
  }
}

}  // namespace

pid_t launch(const Launch& launch) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : launch.descriptors) {
    posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  }
  if (launch.reads_nothing) {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null",
                                     O_RDONLY, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const std::vector<std::string> environment = environment_for(launch);
  pid_t child = 0;
  const int error = posix_spawnp(
      &child, launch.command.at(0).c_str(), &actions, &attributes,
      pointers_to(launch.command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw Unavailable("cannot start {}: {}", launch.command[0],
                      system_message(error));
  }
  return child;
}

int wait_for(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

Finished run_and_capture(Launch child, bool captures_errors,
                         double timeout_seconds) {
  const Capture output;
  const Capture errors;
  child.reads_nothing = true;
  child.descriptors[STDOUT_FILENO] = output.descriptor();
  if (captures_errors) child.descriptors[STDERR_FILENO] = errors.descriptor();
  const pid_t process = launch(child);
  Finished finished;
  if (timeout_seconds > 0 && !ends_within(process, timeout_seconds)) {
    finished.timed_out = true;
    kill(process, SIGKILL);
  }
  finished.status = wait_for(process);
  finished.output = output.content();
  finished.errors = errors.content();
  return finished;
}

std::string environment_value(const std::string& name) {
  if (const Variable* variable = find_variable(name)) return variable->value();
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? value : "";
}

bool environment_flag(const std::string& name) {
  return !contains({"", "0", "false"}, lower_case(environment_value(name)));
}

std::string find_program(const std::string& name) {
  const bool has_folder = name.find('/') != std::string::npos;
  for (const std::string& folder :
       has_folder ? Words{""} : split(environment_value("PATH"), ':')) {
    const Path path = Path(folder) / name;
    std::error_code error;
    if (is_regular_file(path, error) && access(path.c_str(), X_OK) == 0) {
      return absolute(path);
    }
  }
  return {};
}

std::string describe_status(int status) {
  if (WIFEXITED(status)) {
    return fmt::format("exited with status {}", WEXITSTATUS(status));
  }
  return fmt::format("was ended by signal {} ({})", WTERMSIG(status),
                     strsignal(WTERMSIG(status)));
}

}  // namespace optape
