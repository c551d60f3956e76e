#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/file.h"
#include "tape/recorder.h"

namespace optape {

struct RecordOptions {
  std::vector<std::string> command;
  RecorderLimits limits;
  std::vector<std::string> include;
  std::vector<std::string> exclude;
  std::vector<std::string> hooks;
  int64_t sample = 0;  // 0: every call.
  int64_t first_step = 0;
  std::optional<int64_t> end_step;
  std::vector<int64_t> ranks;  // None: all.
  double start_after_seconds = 0;
  bool starts_paused = false;
  int toggle_signal = 0;
  std::string stop_on;  // "nan", "inf" or nothing.
  bool stops_at_failure = false;
  // Runs on a thread of its own for as long as the program does.
  std::function<void(const std::stop_token&)> meanwhile;
  bool compares_with_eager = false;
  Path trace_folder;  // For the logs of torch.compile.
  bool traces_exports = false;
  bool traces_provenance = false;
};

// Runs a program with the hook in every Python process, recording to an
// existing tape. Returns its status as a shell would give it. Throws
// Unavailable if it cannot be started.
int record_program(const Path& tape, const RecordOptions& options);

// The same with no tape.
int trace_program(const RecordOptions& options);

// Copies the logs to the folder that an inherited TORCH_DTRACE or TORCH_TRACE
// names, where they would have gone.
void hand_on_logs(const Path& trace_folder);

// An interpreter in which the program imported PyTorch, or nothing. Only for a
// tape that this process has just recorded: a stranger's names nothing to run.
std::string recorded_python(const Path& tape);

// Whether an `optape run` is writing to it.
bool is_being_recorded(const Path& tape);

}  // namespace optape
