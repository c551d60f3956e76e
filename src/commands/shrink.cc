#include "jobs/shrink/shrink.h"

#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "core/call_json.h"
#include "jobs/export/files.h"
#include "report/json.h"
#include "report/text.h"
#include "tape/folder.h"

namespace optape {
namespace {

volatile std::sig_atomic_t is_interrupted = 0;

// A second one ends the process as usual.
void catch_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { is_interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

class ShrinkCommand : public Command {
 public:
  void declare(Flags& flags) override {
    job_.judging.worker.timeout_seconds = 20;
    declare_source(flags, source_);
    flags.add("--call", "ID", id_, "The call that fails");
    flags.add("--engine", "ENGINE", options_.engine,
              "On which it fails (default: torch, on its recorded device)");
    flags.add("-o,--output", "DIR", folder_,
              "Where the one-call tape goes (default optape_shrunk)");
    flags.add_switch("--overwrite", overwrites_,
                     "Replace a tape that is there");
    flags.add("--max-time", "SECONDS", options_.seconds,
              "Then keep the smallest so far (default 120)");
    job_.declare_output(flags);
    job_.declare_judging(flags);
  }

  int run() override {
    job_.start();
    if (id_.empty()) throw UsageError("say which call with --call ID");
    const std::unique_ptr<Source> source = open_source(source_);
    require_room();
    const Call original = load_call(*source, id_);
    if (options_.engine.empty()) options_.engine = recorded_engine(original);
    options_.is_interrupted = [] { return is_interrupted != 0; };
    if (isatty(STDERR_FILENO) != 0)
      options_.on_smaller = [](Call call) {
        call.outcome = {};
        fmt::print(stderr, "\r\x1b[Koptape: it fails as {}",
                   printable(call.signature()));
      };
    catch_interrupt();
    const Shrunk shrunk = shrink(original, job_.judging, options_);
    JobFlags::end_progress();
    const Call call = as_tried(shrunk.call, shrunk.trial);
    if (shrunk.trial.has_failed()) export_call(call, folder_);
    const Results results = results_of(call, shrunk);
    job_.write_junit(results);
    if (job_.prints_json())
      fmt::print("{}", results_as_json(results,
                                       "\"shrink\":" + dump(json_of(shrunk))));
    if (!shrunk.trial.has_failed())
      throw Error(
          "the failure does not reproduce: on the engine {}, call {} {}",
          options_.engine, id_,
          shrunk.trial.way == Trial::Way::kPass
              ? "passes"
              : "is unchecked, since " + shrunk.trial.judgement.reason);
    if (!job_.prints_json()) print(original, shrunk, results);
    return 0;
  }

 private:
  void require_room() const {
    const Path folder = folder_;
    std::error_code absent;
    if (equivalent(folder, source_, absent) ||
        equivalent(folder, Path(source_) / "tape", absent))
      throw UsageError("{} is the source; choose another with -o", folder_);
    if (exists(folder) && !is_empty(folder) &&
        !(overwrites_ && is_tape(folder)))
      throw UsageError("{} is not empty; choose another with -o{}", folder_,
                       is_tape(folder) ? ", or add --overwrite" : "");
  }

  Results results_of(const Call& call, const Shrunk& shrunk) const {
    Results results;
    CallResult& result = results.calls.emplace_back(CallResult::of(call));
    result.replayed = shrunk.trial.judgement;
    if (shrunk.trial.has_failed()) result.id = "0:0";
    name_source(results, shrunk.trial.has_failed() ? folder_ : source_);
    results.engine = options_.engine;
    job_.judging.annotate(results);
    return results;
  }

  static Json json_of(const Shrunk& shrunk) {
    Json sizes = Json::array();
    for (const Shrunk::Size& size : shrunk.sizes)
      sizes.push_back({{"name", size.name},
                       {"before", size.before},
                       {"after", size.after}});
    return {
        {"reproduced", shrunk.trial.has_failed()},
        {"failure",
         shrunk.trial.has_failed() ? Json(name_of(shrunk.trial.way)) : Json()},
        {"sizes", sizes},
        {"lessons", shrunk.lessons},
        {"trials", shrunk.trials},
        {"stopped", shrunk.stop.empty() ? Json() : Json(shrunk.stop)}};
  }

  void print(const Call& original, const Shrunk& shrunk,
             const Results& results) const {
    const auto line = [](const std::string& text) {
      fmt::print("{}\n", printable(text));
    };
    line(fmt::format("The {} of {} {} was shrunk in {}.",
                     name_of(shrunk.trial.way), original.op,
                     original.signature(), counted(shrunk.trials, "run")));
    for (const Shrunk::Size& size : shrunk.sizes)
      line(fmt::format("  {}: {} -> {}", size.name, size.before, size.after));
    for (const std::string& lesson : shrunk.lessons) line("  " + lesson);
    if (!shrunk.stop.empty())
      line("A smaller call may fail too: " + shrunk.stop + ".");
    fmt::print("\n{}", verdict_as_text(results.calls[0], uses_color()));
    Words command = {"optape",         "export",   results.rerun.back(),
                     "--as",           "pytest",   "-o",
                     "test_kernel.py", "--engine", options_.engine};
    append(command, results.judging_flags);
    line("  export: " + shell_command(command));
  }

  std::string source_;
  std::string id_;
  std::string folder_ = "optape_shrunk";
  bool overwrites_ = false;
  ShrinkOptions options_;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_shrink_command() {
  return std::make_unique<ShrinkCommand>();
}

}  // namespace optape
