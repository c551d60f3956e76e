#include "bindings/ascend/ascend.h"
#include "cli/job_flags.h"
#include "cli/report_file.h"
#include "jobs/bench.h"
#include "jobs/replay.h"
#include "jobs/verify.h"

namespace optape {
namespace {

class ReportCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    flags.add("-o,--output", "DIR", folder_,
              "Where index.html goes (default: into SOURCE)");
    flags.add_switch("--overwrite", overwrites_,
                     "Replace an index.html even if optape did not write it");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    job_.declare(flags);
  }

  int run() override {
    job_.start();
    const std::unique_ptr<Source> source = open_source(source_);
    if (folder_.empty() && !is_directory(Path(source_)))
      throw UsageError("{} is no folder; say with -o where the report goes",
                       source_);
    const Path folder = folder_.empty() ? source_ : folder_;
    if (!overwrites_) require_room_for_report(folder);
    Results results = examine(*source);
    name_source(results, source_);
    job_.complete(results);
    const int status = job_.deliver(results);
    publish_report(results, folder, !skips_browser_);
    return status;
  }

 private:
  // Calls that have no recorded outputs are run, and a database's timed.
  Results examine(const Source& source) const {
    const Call first = source.size() > 0 ? source.call(0) : Call();
    if (first.plan)
      return replay(source, job_.selection, job_.judging, {},
                    JobFlags::progress());
    if (is_ascend(first.op) && first.state != CallState::kReturned) {
      BenchOptions options;
      options.engines = {"cpu"};
      return bench(source, job_.selection, job_.judging, options,
                   JobFlags::progress());
    }
    return verify(source, job_.selection, job_.judging, JobFlags::progress());
  }

  std::string source_;
  std::string folder_;
  bool overwrites_ = false;
  bool skips_browser_ = false;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() {
  return std::make_unique<ReportCommand>();
}

}  // namespace optape
