#include "cli/job_flags.h"
#include "cli/report_file.h"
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
    const bool is_generated = source->size() > 0 && source->call(0).plan;
    Results results = is_generated
                          ? replay(*source, job_.selection, job_.judging, {},
                                   JobFlags::progress())
                          : verify(*source, job_.selection, job_.judging,
                                   JobFlags::progress());
    name_source(results, source_);
    job_.complete(results);
    const int status = job_.deliver(results);
    publish_report(results, folder, !skips_browser_);
    return status;
  }

 private:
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
