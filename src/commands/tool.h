#pragma once

#include "commands/command.h"
#include "jobs/export/calls.h"
#include "jobs/record.h"
#include "report/html.h"
#include "report/report_folder.h"
#include "verify/verifier.h"

// What a folder of src/tools can add to optape. Nothing else names a tool, but
// for the table in cli/main.cc.

namespace optape {

// A value of `export --as`. It has one of the two functions.
struct ExportForm {
  std::string name = {};
  Exported (*write_many)(const Source&, const CallSelection&,
                         const Path& folder) = nullptr;
  void (*write_one)(const Call&, const std::string& engine,
                    const JudgingOptions&, const Path& file) = nullptr;
  const char* file_name = nullptr;  // Of that file, if -o names a folder.
};

struct LogFindings {
  std::string text;
  std::string json;
  std::vector<Notice> notices;
};

// Reads the logs that a program leaves beside its tape, for `run` and `report`.
// This base class knows no logs.
class LogReader {
 public:
  virtual ~LogReader() = default;

  virtual void declare(Flags& /*flags*/) {}
  // Throws for flags that contradict each other.
  virtual void start() const {}
  virtual std::string custom_header() const { return {}; }

  // These act on the folder of a run's logs, before and after the program runs.
  virtual void prepare(RecordOptions& /*options*/) const {}
  virtual void remove_secrets(const Path& /*folder*/) const {}
  virtual bool has_records(const Path& /*folder*/) const { return false; }
  virtual void remove(const Path& /*folder*/) const {}

  // Each chooses the logs for `write`, and returns whether there are any: those
  // in the output folder of a run, or those that the user named.
  virtual bool choose_run(const Path& /*folder*/) { return false; }
  virtual bool choose_named(const Path& /*path*/) { return false; }
  // Writes their pages and the index. Returns nothing if none were chosen.
  virtual std::optional<LogFindings> write(const IndexPage& /*index*/,
                                           ReportFolder& /*report*/) const {
    return std::nullopt;
  }
};

struct Tool {
  std::vector<CommandEntry> commands = {};
  SourceFormat source = {};
  ExportForm export_form = {};
  std::unique_ptr<LogReader> (*make_log_reader)() = nullptr;
};

// Returns true, so that it can initialise a constant.
bool install_tools(std::vector<Tool> tools);
const std::vector<Tool>& installed_tools();

}  // namespace optape
