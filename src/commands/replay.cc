#include "jobs/replay.h"

#include <algorithm>

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/ray_flags.h"
#include "commands/report_file.h"
#include "commands/source_flags.h"
#include "core/text.h"
#include "report/call_view.h"
#include "report/text.h"
#include "sources/call_list.h"

namespace optape {
namespace {

class PathFlags : public SourceFlags {
 public:
  void declare(Flags& flags) override {
    flags.add("[SOURCE]", "PATH", path_, kSourceHelp);
    flags.add("--dir", "PATH", folder_, "The same, as MATE spells it");
  }

  std::unique_ptr<Source> open() const override {
    if (path_.empty() == folder_.empty())
      throw UsageError("give either SOURCE or --dir");
    if (folder_.empty()) return open_source(path_);
    try {
      return open_source(folder_);
    } catch (const NoCalls&) {
      if (!is_directory(Path(folder_))) throw;
      is_empty_ = true;
      return make_call_list({});
    }
  }

  void name(Results& results) const override {
    name_source(results, path_ + folder_);
    if (is_empty_)
      results.notices.push_back({true, folder_ + " holds no dumps"});
  }

 private:
  std::string path_;
  std::string folder_;
  mutable bool is_empty_ = false;
};

// The name comes from the source. It must not pass for a file, which
// --allow-import would run from the source's own folder.
bool is_importable(const std::string& module) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.';
  };
  return std::ranges::all_of(module, is_allowed) && !module.ends_with(".py") &&
         module != "__main__";
}

// Ends each refusal to run a function with the command that would run it.
void suggest_imports(const Source& source, Results& results) {
  for (CallResult& result : results.calls) {
    if (!result.replayed || results.rerun.empty() ||
        !result.replayed->reason.ends_with("--allow-import"))
      continue;
    const Call call = source.call(result.position);
    if (!call.invocation || !is_importable(call.invocation->module)) continue;
    Words words = {"optape"};
    append(words, results.rerun);
    if (results.engine != "auto") append(words, {"--engine", results.engine});
    append(words, results.judging_flags);
    append(words, {"--allow-import", call.invocation->module});
    result.replayed->reason += ": " + shell_command(words);
  }
}

void list_calls(const Source* source, const Results& results) {
  for (const CallResult& call : results.calls) {
    fmt::print(
        "{}{}", verdict_as_text(call, uses_color()),
        source != nullptr ? call_in_brief(source->call(call.position)) : "");
  }
}

class ReplayCommand : public Command {
 public:
  explicit ReplayCommand(std::unique_ptr<SourceFlags> source)
      : source_(std::move(source)) {}

  void declare(Flags& flags) override {
    source_->declare(flags);
    flags.add("-o,--output", "DIR", folder_, "Also write DIR/index.html");
    flags.add_switch("--no-browser", skips_browser_, "Do not open the report");
    flags.add("--engine", "ENGINE", options_.engine,
              "cpu, cuda[:N], torch[:DEVICE], iree[:DEVICE], "
              "module:PATH[,KEY=VALUE], or auto[:DEVICE] (default): cpu where "
              "it has the operator, else torch");
    flags.add("--device", "DEVICE", device_,
              "Of the engine: cpu, cuda[:N], musa[:N] and so on");
    flags.add_switch("--run,!--no-run", options_.runs,
                     "With --no-run, only load the calls");
    flags.add_switch("--compare,!--no-compare", options_.compares,
                     "With --no-compare, only run them");
    flags.add("--rtol", "R", relative_,
              "Compare with the recorded output, to within A + R * |recorded|");
    flags.add("--atol", "A", absolute_, "The same; the one left out is 0");
    flags.add_switch("--exact", is_exact_,
                     "Compare with the recorded output, bit for bit");
    flags.add("--repeat", "N", options_.repeats,
              "Run each call so often, to find those whose results vary");
    flags.add_switch("-v,--verbose", is_verbose_,
                     "List every call, with its metadata and arguments");
    job_.declare(flags);
    job_.declare_tile(flags);
    ray_.declare(flags);
  }

  int run() override {
    ray_.start(job_);
    job_.start();
    read_flags();
    if (ray_.is_task()) folder_.clear();
    if (!folder_.empty()) require_room_for_report(folder_);
    const std::unique_ptr<Source> source =
        ray_.is_driver() ? nullptr : source_->open();
    Results results = source ? replay(*source, job_.selection, job_.judging,
                                      options_, JobFlags::progress())
                             : ray_.run(job_);
    source_->name(results);
    job_.complete(results);
    if (source) suggest_imports(*source, results);
    if (is_verbose_ && !job_.prints_json()) list_calls(source.get(), results);
    const int status = job_.deliver(results);
    if (!folder_.empty()) publish_report(results, folder_, !skips_browser_);
    return status;
  }

 private:
  void read_flags() {
    const bool has_tolerance = relative_ >= 0 || absolute_ >= 0;
    if (has_tolerance && is_exact_)
      throw UsageError("--exact leaves no room for --rtol or --atol");
    if (is_exact_) options_.rule.kind = AgreementRule::Kind::kExact;
    if (has_tolerance)
      options_.rule = {AgreementRule::Kind::kTolerance,
                       std::max(relative_, 0.0), std::max(absolute_, 0.0)};
    if (device_.empty() ||
        (device_ == "cpu" && contains({"cpu", "auto"}, options_.engine)))
      return;
    if (!contains({"auto", "torch", "iree"}, options_.engine))
      throw UsageError("--device goes with --engine auto, torch or iree");
    options_.engine += ":" + device_;
  }

  std::unique_ptr<SourceFlags> source_;
  std::string folder_;
  bool skips_browser_ = false;
  ReplayOptions options_;
  std::string device_;
  double relative_ = -1;
  double absolute_ = -1;
  bool is_exact_ = false;
  bool is_verbose_ = false;
  JobFlags job_;
  RayFlags ray_;
};

}  // namespace

std::unique_ptr<Command> make_replay_of(std::unique_ptr<SourceFlags> source) {
  return std::make_unique<ReplayCommand>(std::move(source));
}

std::unique_ptr<Command> make_replay_command() {
  return make_replay_of(std::make_unique<PathFlags>());
}

}  // namespace optape
