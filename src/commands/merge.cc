#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/report_file.h"
#include "jobs/sharding.h"
#include "report/json_reader.h"

namespace optape {
namespace {

class MergeCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add("RESULTS", "FILE", files_,
              "What each shard of one job printed with --json");
    flags.add("-o,--output", "DIR", folder_, "Also write DIR/index.html");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    job_.declare_output(flags);
    job_.declare_gate(flags);
  }

  int run() override {
    job_.start();
    if (files_.empty()) throw UsageError("give the JSON file of each shard");
    if (!folder_.empty()) require_room_for_report(folder_);
    std::vector<std::pair<std::string, Results>> shards;
    for (const std::string& file : files_)
      shards.emplace_back(file, read_results(file));
    Results results = merge_shards(std::move(shards));
    job_.complete(results);
    const int status = job_.deliver(results);
    if (!folder_.empty()) publish_report(results, folder_, !skips_browser_);
    return status;
  }

 private:
  Words files_;
  std::string folder_;
  bool skips_browser_ = false;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_merge_command() {
  return std::make_unique<MergeCommand>();
}

}  // namespace optape
