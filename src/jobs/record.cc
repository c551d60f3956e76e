#include "jobs/record.h"

#include <sys/file.h>
#include <sys/wait.h>

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/call_json.h"
#include "core/error.h"
#include "core/installation.h"
#include "core/process.h"
#include "core/text.h"
#include "jobs/escapes.h"
#include "sources/source.h"
#include "tape/folder.h"

namespace optape {
namespace {

// What python/optape/_hook/settings.py reads.
std::string hook_settings(const RecordOptions& options) {
  return dump(
      {{"max_size", options.limits.max_size},
       {"max_tensor_size", options.limits.max_tensor_size},
       {"keep_last", options.limits.keep_last},
       {"include", options.include},
       {"exclude", options.exclude},
       {"sample", options.sample},
       {"first_step", options.first_step},
       {"end_step", options.end_step ? Json(*options.end_step) : Json()},
       {"ranks", options.ranks},
       {"stop_on", options.stop_on},
       {"against_eager", options.compares_with_eager}});
}

// Without a tape the hook only keeps the trace of a draft export.
Launch launch_with_hook(const Path& tape, const RecordOptions& options) {
  std::string python_path = package_folder() / "_boot";
  const char* inherited = std::getenv("PYTHONPATH");
  if (inherited != nullptr && *inherited != '\0') {
    python_path += std::string(":") + inherited;
  }
  Launch child{options.command,
               {{"PYTHONPATH", python_path}, {"OPTAPE_RECORD", std::nullopt}}};
  if (!tape.empty()) {
    child.environment["OPTAPE_RECORD"] = absolute(tape);
    child.environment["OPTAPE_RECORD_SETTINGS"] = hook_settings(options);
    // These are apart, so that a process without hooks need not import json.
    child.environment["OPTAPE_RECORD_HOOKS"] = join(options.hooks, " ");
  }
  const std::string trace = absolute(options.trace_folder);
  child.environment["OPTAPE_TRACE"] = child.environment["TORCH_TRACE"] = trace;
  // It takes precedence, and adds the records that explain an export.
  if (options.traces_exports || !environment_value("TORCH_DTRACE").empty())
    child.environment["TORCH_DTRACE"] = trace;
  if (options.traces_provenance &&
      environment_value("INDUCTOR_PROVENANCE").empty())
    child.environment["INDUCTOR_PROVENANCE"] = "1";
  return child;
}

// Holds back the signals that `run` passes on or acts upon, while it lives.
class HeldSignals {
 public:
  explicit HeldSignals(int toggle) {
    sigemptyset(&held_);
    for (const int signal :
         {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
      sigaddset(&held_, signal);
    }
    // An inherited SIG_IGN would reap the child unseen.
    std::signal(SIGCHLD, SIG_DFL);
    if (toggle != 0) {
      sigaddset(&held_, toggle);
      // Inherited, so that signalling the whole group does not end the program.
      std::signal(toggle, SIG_IGN);
    }
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() {
    // Those that came as the program ended were meant for it.
    while (next(0).si_signo != 0) {
    }
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  // si_signo is 0 if none came in time.
  siginfo_t next(double seconds) const {
    const timespec limit{0, std::lround(seconds * 1e9)};
    siginfo_t signal{};
    if (sigtimedwait(&held_, &signal, &limit) < 0) signal.si_signo = 0;
    return signal;
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

class Switch {
 public:
  Switch(const Path& tape, bool is_on)
      : file_(switch_path(tape), File::Mode::kCreate) {
    flock(file_.descriptor(), LOCK_EX | LOCK_NB);  // For is_being_recorded.
    set(is_on);
  }
  bool is_on() const { return is_on_; }
  void set(bool is_on) {
    is_on_ = is_on;
    file_.write(0, std::string(1, is_on ? '\1' : '\0'));
  }

 private:
  File file_;
  bool is_on_ = false;
};

// The program has run: nothing that fails here may cost its report.
void note(const Path& tape, const JournalEntry& entry) {
  Recorder(tape, {}).note(entry);
}

void note_idle_hooks(const Path& tape, Words hooks) {
  if (hooks.empty()) return;
  const std::unique_ptr<Source> source = open_source(tape);
  for (int64_t i = 0; i < source->size() && !hooks.empty(); ++i) {
    std::erase_if(hooks, [op = source->call(i).op](const std::string& hook) {
      return operator_matches(hook, op) || operator_matches(hook + ".*", op);
    });
  }
  for (const std::string& hook : hooks)
    note(tape, {Event::kNote, 0, 0,
                "--hook " + hook +
                    " recorded no call; it reaches what an imported "
                    "module holds once it has run, and not the script itself"});
}

void pass_on(const siginfo_t& signal, pid_t child) {
  // What the terminal sends has reached the child already.
  if (signal.si_signo != 0 && signal.si_signo != SIGCHLD &&
      signal.si_code != SI_KERNEL)
    kill(child, signal.si_signo);
}

// Ends a program that outlives --stop-on: it may have caught the exception, or
// have ranks that wait for the one that stopped.
struct StopWatch {
  const Path& tape;
  pid_t child;
  int grace;      // The polls for which it may try to end by itself.
  int polls = 0;  // Since the stop.

  void poll() {
    constexpr int kPollsToKill = 150;
    if (polls > 0 || read_journal(tape).find(Event::kStopped) != nullptr)
      ++polls;
    if (polls == grace) kill(child, SIGTERM);
    if (polls == grace + kPollsToKill) kill(child, SIGKILL);
  }
};

int supervise(pid_t child, const Path& tape, const RecordOptions& options,
              const HeldSignals& signals, Switch& recording) {
  using Clock = std::chrono::steady_clock;
  // Importing PyTorch takes longer than this, so no such process is missed.
  constexpr double kPollSeconds = 0.2;
  const Clock::time_point start = Clock::now();
  bool is_waiting = options.start_after_seconds > 0;
  EscapeWatch escapes(child);
  // A program knows when it has made a NaN, but not when a call has failed.
  StopWatch stop{tape, child, options.stops_at_failure ? 1 : 50};
  const std::jthread meanwhile([&](const std::stop_token& token) {
    if (options.meanwhile) options.meanwhile(token);
  });
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const std::chrono::duration<double> elapsed = Clock::now() - start;
    const double left = options.start_after_seconds - elapsed.count();
    if (is_waiting && left <= 0) {
      is_waiting = false;
      recording.set(true);
    }
    const siginfo_t signal =
        signals.next(is_waiting ? std::min(left, kPollSeconds) : kPollSeconds);
    if (signal.si_signo == 0) {
      for (const std::string& text : escapes.poll()) {
        note(tape, {Event::kNote, 0, 0, text});
      }
      if (!options.stop_on.empty() || options.stops_at_failure) stop.poll();
    } else if (signal.si_signo == options.toggle_signal) {
      is_waiting = false;
      recording.set(!recording.is_on());
      fmt::print(stderr, "optape: recording is {}\n",
                 recording.is_on() ? "on" : "off");
    } else {
      pass_on(signal, child);
    }
  }
  return status;
}

}  // namespace

int record_program(const Path& tape, const RecordOptions& options) {
  append_to_journal(tape, {Event::kStarted, 0, 0, options.command.front()});
  Switch recording(tape,
                   !options.starts_paused && options.start_after_seconds <= 0);
  const HeldSignals signals(options.toggle_signal);
  const int status = supervise(launch(launch_with_hook(tape, options)), tape,
                               options, signals, recording);
  const bool exited = WIFEXITED(status);
  const int number = exited ? WEXITSTATUS(status) : WTERMSIG(status);
  note(tape, {exited ? Event::kExited : Event::kSignalled, number, 0, ""});
  if (options.limits.keep_last == 0) note_idle_hooks(tape, options.hooks);
  if (recorded_python(tape).empty() && list_streams(tape).empty()) {
    note(tape, {Event::kNote, 0, 0,
                "no process imported PyTorch under the hook. It reaches Python "
                "through PYTHONPATH, which -I, -E and -S shut out: drop them, "
                "or use `with optape.recording(path):`"});
  }
  if (read_journal(tape).find(Event::kStopped) != nullptr) return 1;
  return exited ? number : 128 + number;
}

bool is_being_recorded(const Path& tape) {
  if (!is_regular_file(symlink_status(switch_path(tape)))) return false;
  const File file(switch_path(tape), File::Mode::kRead);
  return flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 &&
         errno == EWOULDBLOCK;
}

int trace_program(const RecordOptions& options) {
  const HeldSignals signals(0);
  const pid_t child = launch(launch_with_hook({}, options));
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0)
    pass_on(signals.next(0.5), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void hand_on_logs(const Path& trace_folder) {
  Path target = environment_value("TORCH_DTRACE");
  if (target.empty()) target = environment_value("TORCH_TRACE");
  if (target.empty() || !is_directory(trace_folder)) return;
  std::error_code error;
  create_directories(target, error);
  if (equivalent(target, trace_folder, error)) return;
  copy(trace_folder, target,
       std::filesystem::copy_options::recursive |
           std::filesystem::copy_options::skip_existing,
       error);
  if (error)
    fmt::print(stderr, "optape: the logs were not copied to {}: {}\n",
               printable(target.string()), error.message());
}

std::string recorded_python(const Path& tape) {
  const Journal journal = read_journal(tape);
  const JournalEntry* entry = journal.find(Event::kPython);
  return entry != nullptr ? entry->text : "";
}

}  // namespace optape
