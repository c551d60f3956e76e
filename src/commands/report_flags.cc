#include "commands/report_flags.h"

#include <unistd.h>

#include <algorithm>

#include "commands/report_file.h"
#include "commands/standard_output.h"
#include "core/installation.h"
#include "report/json.h"
#include "report/text.h"

namespace optape {

ReportFlags::ReportFlags() : logs_(std::make_unique<LogReader>()) {
  for (const Tool& tool : installed_tools()) {
    if (tool.make_log_reader != nullptr) logs_ = tool.make_log_reader();
  }
}

void ReportFlags::declare(Flags& flags) {
  flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
  logs_->declare(flags);
  flags.add_switch("--serve", serves_, "Serve the report until interrupted");
  flags.add("--port", "PORT", port_,
            "Default: the first free one of 8000 to 8099");
  flags.add("--host", "ADDRESS", host_, "Where to listen (default 127.0.0.1)");
}

void ReportFlags::start() const {
  logs_->start();
  if (port_ > 65535) throw UsageError("--port {}: the last is 65535", port_);
  if (!serves_ && (port_ >= 0 || !host_.empty()))
    throw UsageError("--port and --host need --serve");
}

int ReportFlags::publish(const Subject& subject, const JobFlags& job) const {
  const IndexPage page{.source = subject.source,
                       .results = subject.results,
                       .custom_header = logs_->custom_header()};
  LogFindings found;
  std::string failure;
  try {
    ReportFolder report(subject.folder);
    if (std::optional<LogFindings> of_logs = logs_->write(page, report))
      found = std::move(*of_logs);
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
