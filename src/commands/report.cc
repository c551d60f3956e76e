#include "bindings/ascend/ascend.h"
#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/report_file.h"
#include "commands/report_flags.h"
#include "formats/pack.h"
#include "jobs/bench.h"
#include "jobs/replay.h"
#include "jobs/verify.h"
#include "tape/folder.h"

namespace optape {
namespace {

class ReportCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("SOURCE", "PATH", source_,
              std::string(kSourceHelp) +
                  "; or a TORCH_TRACE log, or a folder of them");
    flags.add(
        "-o,--output", "DIR", folder_,
        "Where the report goes (default: into SOURCE, or tl_out for logs)");
    flags.add_switch("--overwrite", overwrites_,
                     "Use an existing DIR for logs, and replace files that "
                     "optape did not write");
    report_.declare(flags);
    job_.declare(flags);
  }

  int run() override {
    job_.start();
    report_.start();
    std::optional<ScratchFolder> unpacked;
    if (is_pack(source_)) unpack(source_, unpacked.emplace().path());
    const Path place = unpacked ? unpacked->path() : Path(source_);
    const bool has_logs = report_.logs().choose_run(place);
    const bool is_run = has_logs || is_tape(place / "tape");
    if (!is_run && report_.logs().choose_named(source_)) return report_logs();
    std::unique_ptr<Source> source;
    if (!has_logs || exists(place / "tape")) source = open_source(place);
    if (folder_.empty() && !is_directory(Path(source_)))
      throw UsageError("{} is no folder; say with -o where the report goes",
                       source_);
    const Path folder = folder_.empty() ? source_ : folder_;
    if (!overwrites_) require_room_for_report(folder);
    Results results;
    if (source) {
      results = examine(*source);
      name_source(results, source_);
      job_.complete(results);
    }
    return report_.finish(
        folder,
        report_.publish(
            {source_, source ? &results : nullptr, folder, overwrites_}, job_));
  }

 private:
  // With tlparse's defaults and exit statuses.
  int report_logs() const {
    const Path folder = folder_.empty() ? "tl_out" : folder_;
    if (!overwrites_ && exists(folder))
      throw Error("{} exists; add --overwrite, or choose another with -o",
                  folder.string());
    return report_.finish(
        folder, report_.publish({source_, nullptr, folder, overwrites_}, job_));
  }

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
  ReportFlags report_;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_report_command() {
  return std::make_unique<ReportCommand>();
}

}  // namespace optape
