#pragma once

#include "commands/job_flags.h"
#include "commands/tool.h"

namespace optape {

// The flags that `report` and `run` share, and the report that they shape.
class ReportFlags {
 public:
  ReportFlags();

  void declare(Flags& flags);
  // Throws for flags that contradict each other.
  void start() const;

  LogReader& logs() const { return *logs_; }

  struct Subject {
    std::string source;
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
  std::unique_ptr<LogReader> logs_;
  bool skips_browser_ = false;
  bool serves_ = false;
  int64_t port_ = -1;
  std::string host_;
};

}  // namespace optape
