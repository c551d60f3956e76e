#include "jobs/verify.h"

#include "cli/job_flags.h"

namespace optape {
namespace {

class VerifyCommand : public Command {
 public:
  void declare(Flags& flags) override {
    declare_source(flags, source_);
    job_.declare(flags);
  }

  int run() override {
    job_.start();
    Results results = verify(*open_source(source_), job_.selection,
                             job_.judging, JobFlags::progress());
    name_source(results, source_);
    job_.complete(results);
    return job_.deliver(results);
  }

 private:
  std::string source_;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_verify_command() {
  return std::make_unique<VerifyCommand>();
}

}  // namespace optape
