#pragma once

#include <optional>
#include <vector>

#include "core/file.h"

namespace optape {

struct LogFile {
  Path path;
  std::optional<int64_t> rank = {};  // Only one log has each.
  std::string folder = {};  // Of its pages, in a report of several logs.
};

enum class LogChoice : uint8_t { kAll, kRanks, kLatest };

// Removes the logs that PyTorch wrote, and the folder if that empties it.
void remove_logs(const Path& folder);

// Logs in a folder, by rank. `passed_over` receives those that `kRanks` leaves.
std::vector<LogFile> find_logs(const Path& folder, LogChoice choice,
                               std::vector<Path>* passed_over = nullptr);

}  // namespace optape
