#pragma once

#include <string>
#include <string_view>

#include "core/file.h"

// For each graph Inductor logs a script that reproduces it,
// `fx_graph_runnable`. That script sets every variable whose name contains
// TORCH, DYNAMO, INDUCTOR or TRITON to the value that it had, and some of those
// are tokens and passwords.

namespace optape {

// Takes those values out of a log as it streams past. Every line keeps its
// number, and a payload that matched its MD5 gets the MD5 of its new text.
class EnvironmentFilter {
 public:
  // Appends to `output` the records that are complete. An empty `input` ends
  // the log.
  void add(std::string_view input, std::string& output);

 private:
  std::string held_;  // From the start of the last record on.
};

// Writes a log without those values, and not compressed.
void copy_log_without_environment(const Path& log, const Path& copy);

// The same in place, for the logs that PyTorch wrote to a folder.
void remove_environment_from_logs(const Path& folder);

}  // namespace optape
