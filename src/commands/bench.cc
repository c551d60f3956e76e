#include "jobs/bench.h"

#include <algorithm>

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/report_file.h"
#include "commands/source_flags.h"
#include "generate/operand_reader.h"
#include "sources/call_list.h"
#include "sources/command_line.h"

namespace optape {
namespace {

class PathOrCallFlags : public SourceFlags {
 public:
  void declare(Flags& flags) override {
    flags.add("[SOURCE]", "PATH", path_, kSourceHelp);
    flags.add("--function", "OP", function_,
              "In place of SOURCE: one call, as run-module takes it");
    flags.add("--input", "VALUE", inputs_,
              "Its inputs, such as 1024x1024xf32=random");
    flags.add("--attr", "NAME=VALUE", attributes_, "Its attributes");
    flags.add("--result", "TYPE", results_, "The type of its result");
  }

  std::unique_ptr<Source> open() const override {
    if (path_.empty() == function_.empty() ||
        (!path_.empty() &&
         inputs_.size() + attributes_.size() + results_.size() > 0)) {
      throw UsageError(
          "give either a SOURCE, or a --function with its --input values");
    }
    if (!path_.empty()) return open_source(path_);
    const std::string op = operator_named(function_);
    Call call = call_from_flags(
        op,
        OperandReader("--input", {})
            .read(inputs_, {}, op == "copy" ? Slot::kReference : Slot::kAny),
        attributes_, results_);
    call.id = "0";
    call.state = CallState::kNotRun;
    return make_call_list({call});
  }

  void name(Results& results) const override {
    if (!path_.empty()) return name_source(results, path_);
    results.source = function_;
  }

 private:
  std::string path_;
  std::string function_;
  Words inputs_;
  Words attributes_;
  Words results_;
};

class BenchCommand : public Command {
 public:
  explicit BenchCommand(std::unique_ptr<SourceFlags> source)
      : source_(std::move(source)) {}

  void declare(Flags& flags) override {
    source_->declare(flags);
    flags.add("--engine", "ENGINE", options_.engines,
              "As for replay; may be given several times");
    flags.add_switch("--cold", options_.is_cold,
                     "Clear the caches before each run");
    flags.add(
        "--max-time", "SECONDS", options_.max_seconds,
        "Stop sampling a call that is still unsteady after this (default 2)");
    flags.add("--baseline", "FILE", options_.baseline,
              "Compare with what an earlier `bench --json` printed");
    flags.add_switch("--fail-if-slower", fails_if_slower_,
                     "Exit 1 if a call is slower than its baseline");
    flags.add("-o,--output", "DIR", folder_,
              "Also write DIR/index.html, with a roofline plot");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    job_.declare(flags);
    job_.declare_tile(flags);
  }

  int run() override {
    job_.start();
    if (fails_if_slower_ && options_.baseline.empty())
      throw UsageError("--fail-if-slower needs --baseline");
    if (options_.engines.empty()) options_.engines = {"auto"};
    for (const std::string& engine : options_.engines) {
      if (std::ranges::count(options_.engines, engine) > 1)
        throw UsageError("--engine {} is given twice", engine);
    }
    options_.measures_ceilings = !folder_.empty();
    if (!folder_.empty()) require_room_for_report(folder_);
    Results results = bench(*source_->open(), job_.selection, job_.judging,
                            options_, JobFlags::progress());
    const int64_t slower =
        std::ranges::count_if(results.calls, [](const CallResult& call) {
          return call.timing && call.timing->change == Change::kSlower;
        });
    if (fails_if_slower_ && slower > 0)
      results.notices.push_back(
          {true, counted(slower, "call") + " got slower"});
    if (!results.is_excused() && !results.shard &&
        std::ranges::none_of(results.calls, [](const CallResult& call) {
          return call.timing.has_value();
        })) {
      results.notices.push_back({true, "no call was timed"});
    }
    source_->name(results);
    job_.complete(results);
    const int status = job_.deliver(results);
    if (!folder_.empty()) publish_report(results, folder_, !skips_browser_);
    return status;
  }

 private:
  std::unique_ptr<SourceFlags> source_;
  BenchOptions options_;
  bool fails_if_slower_ = false;
  std::string folder_;
  bool skips_browser_ = false;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_bench_of(std::unique_ptr<SourceFlags> source) {
  return std::make_unique<BenchCommand>(std::move(source));
}

std::unique_ptr<Command> make_bench_command() {
  return make_bench_of(std::make_unique<PathOrCallFlags>());
}

}  // namespace optape
