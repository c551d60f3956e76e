#include "jobs/replay.h"

#include "cli/job_flags.h"

namespace optape {
namespace {

class ReplayCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    flags.add("--engine", "ENGINE", engine_,
              "cpu, torch[:DEVICE], iree[:DEVICE], module:PATH[,KEY=VALUE], or "
              "auto (default): cpu where it has the "
              "operator, else torch");
    job_.declare(flags);
    job_.declare_tile(flags);
  }

  int run() override {
    job_.start();
    Results results = replay(*open_source(source_), job_.selection,
                             job_.judging, engine_, JobFlags::progress());
    job_.complete(results, source_);
    return job_.deliver(results);
  }

 private:
  std::string source_;
  std::string engine_ = "auto";
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_replay_command() {
  return std::make_unique<ReplayCommand>();
}

}  // namespace optape
