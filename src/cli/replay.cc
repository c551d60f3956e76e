#include "jobs/replay.h"

#include "cli/job_flags.h"
#include "cli/report_file.h"
#include "cli/source_flags.h"

namespace optape {
namespace {

class PathFlags : public SourceFlags {
 public:
  void declare(Flags& flags) override { declare_source(flags, path_); }
  std::unique_ptr<Source> open() const override { return open_source(path_); }
  void name(Results& results) const override { name_source(results, path_); }

 private:
  std::string path_;
};

class ReplayCommand : public Command {
 public:
  explicit ReplayCommand(std::unique_ptr<SourceFlags> source)
      : source_(std::move(source)) {}

  void declare(Flags& flags) override {
    source_->declare(flags);
    flags.add("-o,--output", "DIR", folder_, "Also write DIR/index.html");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    flags.add("--engine", "ENGINE", engine_,
              "cpu, torch[:DEVICE], iree[:DEVICE], module:PATH[,KEY=VALUE], or "
              "auto (default): cpu where it has the "
              "operator, else torch");
    job_.declare(flags);
    job_.declare_tile(flags);
  }

  int run() override {
    job_.start();
    if (!folder_.empty()) require_room_for_report(folder_);
    Results results = replay(*source_->open(), job_.selection, job_.judging,
                             engine_, JobFlags::progress());
    source_->name(results);
    job_.complete(results);
    const int status = job_.deliver(results);
    if (!folder_.empty()) publish_report(results, folder_, !skips_browser_);
    return status;
  }

 private:
  std::unique_ptr<SourceFlags> source_;
  std::string folder_;
  bool skips_browser_ = false;
  std::string engine_ = "auto";
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_replay_of(std::unique_ptr<SourceFlags> source) {
  return std::make_unique<ReplayCommand>(std::move(source));
}

std::unique_ptr<Command> make_replay_command() {
  return make_replay_of(std::make_unique<PathFlags>());
}

}  // namespace optape
