#include "tools/compile_trace/log/log_files.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/compile_trace/log/log_reader.h"

namespace optape {
namespace {

constexpr std::string_view kPrefix = "dedicated_log_torch_trace_";

bool has_log_name(const Path& path) {
  const std::string name = path.filename();
  return name.starts_with(kPrefix) &&
         (name.ends_with(".log") || name.ends_with(".log.gz"));
}

std::optional<int64_t> rank_in_name(const Path& path) {
  const std::string rest = path.filename().string().substr(kPrefix.size());
  if (!rest.starts_with("rank_")) return std::nullopt;
  const std::string number = rest.substr(5, rest.find_first_of("_.", 5) - 5);
  return number.starts_with('-') ? std::nullopt : parse_integer(number);
}

// A rank that compiles before it joins its group has none in its file's name.
std::optional<int64_t> rank_in_records(const Path& path) {
  RecordReader reader(path);
  for (Record record; reader.next(record);) {
    if (record.rank) return record.rank;
  }
  return std::nullopt;
}

// The newest first.
std::vector<Path> files_in(const Path& folder) {
  std::vector<std::pair<std::filesystem::file_time_type, Path>> dated;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.is_regular_file())
      dated.emplace_back(entry.last_write_time(), entry.path());
  }
  std::ranges::sort(dated, std::greater());
  std::vector<Path> files;
  files.reserve(dated.size());
  for (const auto& [time, path] : dated) files.push_back(path);
  return files;
}

}  // namespace

void remove_logs(const Path& folder) {
  if (!is_directory(symlink_status(folder))) return;
  for (const Path& path : files_in(folder)) {
    if (has_log_name(path)) remove(path);
  }
  std::error_code is_not_empty;
  remove(folder, is_not_empty);
}

std::vector<LogFile> find_logs(const Path& folder, LogChoice choice,
                               std::vector<Path>* passed_over) {
  const std::vector<Path> files = files_in(folder);
  const bool goes_by_name = std::ranges::any_of(files, has_log_name);
  std::vector<LogFile> logs;
  for (const Path& path : files) {
    const bool is_named = has_log_name(path);
    if (choice == LogChoice::kLatest) {
      if (is_named || looks_like_log(path)) return {{path}};
    } else if (is_named && (choice == LogChoice::kAll || rank_in_name(path))) {
      logs.push_back({path, rank_in_name(path)});
    } else if (is_named && passed_over != nullptr) {
      passed_over->push_back(path);
    } else if (choice == LogChoice::kAll && !goes_by_name &&
               looks_like_log(path)) {
      logs.push_back({path});
    }
  }
  if (choice == LogChoice::kAll && logs.size() == 1) return logs;
  std::map<std::string, int64_t> uses;
  for (LogFile& log : logs) {
    if (!log.rank && has_log_name(log.path))
      log.rank = rank_in_records(log.path);
    log.folder = log.rank ? fmt::format("rank_{}", *log.rank) : "log";
    const int64_t use = ++uses[log.folder];
    if (log.rank && use == 1) continue;
    log.folder += fmt::format("{}{}", log.rank ? "_log_" : "_", use);
    log.rank.reset();
  }
  std::ranges::stable_sort(logs, {}, [](const LogFile& log) {
    return std::pair(!log.rank, log.rank.value_or(0));
  });
  return logs;
}

}  // namespace optape
