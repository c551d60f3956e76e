#pragma once

#include "cli/job_flags.h"
#include "report/trace/options.h"
#include "trace/log_files.h"

namespace optape {

// The flags that `report` and `run` share, and the report that they shape.
class ReportFlags {
 public:
  void declare(Flags& flags);
  // Throws for flags that contradict each other.
  void start() const;

  bool is_export() const { return trace_.is_export; }
  bool wants_provenance() const { return trace_.writes_provenance; }
  // Whether a flag was given that means nothing without a log.
  bool is_about_logs() const;
  // The logs of a folder that the user named. Throws Error if there are none.
  std::vector<LogFile> logs_in(const Path& folder) const;
  // Those in the output folder of `optape run`, if any.
  std::vector<LogFile> logs_of_run(const Path& folder) const;

  struct Subject {
    std::string source;
    std::vector<LogFile> logs;
    Results* results = nullptr;
    Path folder = {};  // Empty for no report.
    bool overwrites = false;
    bool is_quiet = false;  // Its results are no verdicts, and are not printed.
  };
  // Prints the results and the findings, and writes the report. Returns the
  // exit status.
  int publish(const Subject& subject, const JobFlags& job) const;

  // With --serve this does not return, and the process ends with `status`.
  int finish(const Path& folder, int status) const;

 private:
  LogChoice choice() const;

  TraceOptions trace_;
  bool takes_latest_ = false;
  bool takes_ranks_ = false;
  bool skips_browser_ = false;
  bool serves_ = false;
  int64_t port_ = -1;
  std::string host_;
};

}  // namespace optape
