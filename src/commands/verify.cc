#include "jobs/verify.h"

#include "commands/commands.h"
#include "commands/ray_flags.h"

namespace optape {
namespace {

class VerifyCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    job_.declare(flags);
    ray_.declare(flags);
  }

  int run() override {
    ray_.start(job_);
    job_.start();
    Results results = ray_.is_driver()
                          ? ray_.run(job_)
                          : verify(*open_source(source_), job_.selection,
                                   job_.judging, JobFlags::progress());
    name_source(results, source_);
    job_.complete(results);
    return job_.deliver(results);
  }

 private:
  std::string source_;
  JobFlags job_;
  RayFlags ray_;
};

}  // namespace

std::unique_ptr<Command> make_verify_command() {
  return std::make_unique<VerifyCommand>();
}

}  // namespace optape
