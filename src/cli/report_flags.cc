#include "cli/report_flags.h"

#include <unistd.h>

#include <algorithm>

#include "cli/report_file.h"
#include "cli/standard_output.h"
#include "core/installation.h"
#include "report/json.h"
#include "report/text.h"
#include "report/trace/trace_report.h"
#include "tape/folder.h"

namespace optape {

void ReportFlags::declare(Flags& flags) {
  flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
  flags.add_switch("--latest", takes_latest_,
                   "Read only the newest log of a folder");
  flags.add_switch("--all-ranks-html", takes_ranks_,
                   "Read only the logs that are named for a rank");
  flags.add_switch("--strict", trace_.is_strict,
                   "Fail if a record of a log is damaged");
  flags.add_switch("--strict-compile-id", trace_.needs_compile_ids,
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
  flags.add_switch("--serve", serves_, "Serve the report until interrupted");
  flags.add("--port", "PORT", port_,
            "Default: the first free one of 8000 to 8099");
  flags.add("--host", "ADDRESS", host_, "Where to listen (default 127.0.0.1)");
}

void ReportFlags::start() const {
  if (takes_latest_ && takes_ranks_)
    throw Error("--latest takes one log, and --all-ranks-html all; choose one");
  if (port_ > 65535) throw UsageError("--port {}: the last is 65535", port_);
  if (!serves_ && (port_ >= 0 || !host_.empty()))
    throw UsageError("--port and --host need --serve");
}

bool ReportFlags::is_about_logs() const {
  return takes_latest_ || takes_ranks_ || trace_.is_export ||
         trace_.writes_provenance;
}

LogChoice ReportFlags::choice() const {
  if (takes_latest_) return LogChoice::kLatest;
  return takes_ranks_ ? LogChoice::kRanks : LogChoice::kAll;
}

std::vector<LogFile> ReportFlags::logs_in(const Path& folder) const {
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

std::vector<LogFile> ReportFlags::logs_of_run(const Path& folder) const {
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

int ReportFlags::publish(const Subject& subject, const JobFlags& job) const {
  const IndexPage page{.source = subject.source,
                       .results = subject.results,
                       .custom_header = trace_.custom_header};
  TraceFindings found;
  std::string failure;
  try {
    ReportFolder report(subject.folder);
    if (!subject.logs.empty())
      found = write_trace_report(subject.logs, trace_, page, report);
    else if (!subject.folder.empty())
      report.write("index.html", index_as_html(page));
    report.commit(subject.overwrites);
  } catch (const std::exception& error) {
    if (subject.results == nullptr) throw;
    failure = error.what();  // The verdicts are still due.
  }
  int status = 0;
  if (subject.results != nullptr && !subject.is_quiet) {
    Results& results = *subject.results;
    std::ranges::copy(found.notices, std::back_inserter(results.notices));
    status = job.deliver(results, found.text, found.json);
  } else if (!job.prints_json()) {
    fmt::print("{}", found.text);
    fmt::print(stderr, "{}", notices_as_text(found.notices));
  } else if (!found.json.empty()) {
    Results none;
    none.source = subject.source;
    none.notices = found.notices;
    fmt::print("{}", results_as_json(none, found.json));
  }
  flush_output();
  if (!failure.empty()) throw Error("the report was not written: {}", failure);
  if (!subject.folder.empty())
    announce_report(subject.folder, !skips_browser_ && !serves_);
  return status;
}

int ReportFlags::finish(const Path& folder, int status) const {
  if (!serves_ || !exists(report_path(folder))) return status;
  require_output_written();
  const Path server = package_folder() / "optape-server";
  execl(server.c_str(), server.c_str(), folder.c_str(), host_.c_str(),
        std::to_string(port_).c_str(), std::to_string(status).c_str(), nullptr);
  throw Error("cannot start {}: {}", server.string(), system_message(errno));
}

}  // namespace optape
