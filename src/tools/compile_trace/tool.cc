#include "commands/tool.h"

#include <algorithm>

#include "sources/packing.h"
#include "tape/folder.h"
#include "tools/compile_trace/log/environment.h"
#include "tools/compile_trace/log/log_files.h"
#include "tools/compile_trace/log/log_reader.h"
#include "tools/compile_trace/pages/trace_report.h"

namespace optape {
namespace {

// Reads the logs of torch.compile, under tlparse's flags.
class TraceReader : public LogReader {
 public:
  void declare(Flags& flags) override {
    flags.add_switch("--latest", takes_latest_,
                     "Read only the newest log of a folder");
    flags.add_switch("--all-ranks-html", takes_ranks_,
                     "Read only the logs that are named for a rank");
    flags.add_switch("--strict", trace_.is_strict,
                     "Fail if a record of a log is damaged");
    flags.add_switch(
        "--strict-compile-id", trace_.needs_compile_ids,
        "Fail if a record lacks the compile id that it should have");
    flags.add("--custom-header-html", "HTML", trace_.custom_header,
              "Put this, unescaped, at the top of index pages");
    flags.add_switch("-p,--plain-text", trace_.writes_plain_code,
                     "Write Inductor's code as .txt");
    flags.add_switch("-v,--verbose", trace_.is_verbose,
                     "Name each record of an unknown kind");
    flags.add_switch("-e,--export", trace_.is_export,
                     "Report only the problems of torch.export.draft_export");
    flags.add_switch("-i,--inductor-provenance", trace_.writes_provenance,
                     "Link the lines of graphs and generated code");
  }

  void start() const override {
    if (takes_latest_ && takes_ranks_)
      throw Error(
          "--latest takes one log, and --all-ranks-html all; choose one");
  }

  std::string custom_header() const override { return trace_.custom_header; }

  void prepare(RecordOptions& options) const override {
    options.traces_exports = trace_.is_export;
    options.traces_provenance = trace_.writes_provenance;
  }

  void remove_secrets(const Path& folder) const override {
    remove_environment_from_logs(folder);
  }

  bool has_records(const Path& folder) const override {
    return is_directory(folder) &&
           std::ranges::any_of(
               find_logs(folder, LogChoice::kAll),
               [](const LogFile& log) { return file_size(log.path) > 0; });
  }

  void remove(const Path& folder) const override { remove_logs(folder); }

  bool choose_run(const Path& folder) override {
    logs_ = logs_of_run(folder);
    return !logs_.empty();
  }

  bool choose_named(const Path& path) override {
    if (names_logs(path)) logs_ = logs_in(path);
    return !logs_.empty();
  }

  std::optional<LogFindings> write(const IndexPage& index,
                                   ReportFolder& report) const override {
    if (logs_.empty()) return std::nullopt;
    return write_trace_report(logs_, trace_, index, report);
  }

 private:
  bool names_logs(const Path& path) const {
    std::error_code unreadable;
    // These flags mean nothing without a log.
    if (takes_latest_ || takes_ranks_ || trace_.is_export ||
        trace_.writes_provenance || is_fifo(path, unreadable))
      return true;
    if (!is_directory(path, unreadable))
      return looks_like_log(path) || path.extension() == ".log" ||
             path.extension() == ".gz";
    return !is_tape(path) && !find_logs(path, LogChoice::kLatest).empty();
  }

  LogChoice choice() const {
    if (takes_latest_) return LogChoice::kLatest;
    return takes_ranks_ ? LogChoice::kRanks : LogChoice::kAll;
  }

  // Throws Error if there are none.
  std::vector<LogFile> logs_in(const Path& folder) const {
    if (!is_directory(folder)) {
      if (choice() != LogChoice::kAll)
        throw Error("{} is no folder, which --latest and --all-ranks-html need",
                    folder.string());
      return {{folder}};
    }
    std::vector<Path> passed_over;
    std::vector<LogFile> logs = find_logs(folder, choice(), &passed_over);
    for (const Path& path : passed_over)
      fmt::print(stderr, "optape: {} is named for no rank, and is left out\n",
                 printable(path.string()));
    if (logs.empty())
      throw Error("{} holds no {}", folder.string(),
                  takes_ranks_ ? "dedicated_log_torch_trace_rank_*.log"
                               : "log of torch.compile");
    return logs;
  }

  std::vector<LogFile> logs_of_run(const Path& folder) const {
    const Path trace = latest_run(folder) / "trace";
    std::error_code unreadable;
    if (!is_directory(symlink_status(trace, unreadable))) return {};
    // The folder may be a stranger's, and a log is copied into the report.
    for (const auto& entry : std::filesystem::directory_iterator(trace)) {
      if (entry.is_symlink())
        throw Error("{} is a link, which a run does not leave",
                    entry.path().string());
    }
    std::vector<LogFile> logs = find_logs(trace, choice());
    return logs.empty() ? find_logs(trace, LogChoice::kAll) : logs;
  }

  TraceOptions trace_;
  bool takes_latest_ = false;
  bool takes_ranks_ = false;
  std::vector<LogFile> logs_;
};

void pack_logs(PackContents& contents) {
  const Path run = latest_run(contents.root);
  if (!is_directory(symlink_status(run / "tape")) ||
      !is_directory(symlink_status(run / "trace")))
    return;
  for (const LogFile& log : find_logs(run / "trace", LogChoice::kAll)) {
    Path name = "trace" / log.path.filename();
    if (name.extension() == ".gz") name.replace_extension();
    if (contents.is_plain(log.path))
      copy_log_without_environment(log.path, contents.add_copy(name));
  }
}

}  // namespace

Tool compile_trace_tool() {
  return {.source = {.pack = pack_logs},
          .make_log_reader = []() -> std::unique_ptr<LogReader> {
            return std::make_unique<TraceReader>();
          }};
}

}  // namespace optape
