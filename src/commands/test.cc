#include "report/test.h"

#include <unistd.h>

#include "commands/commands.h"
#include "commands/grading.h"
#include "commands/job_flags.h"
#include "commands/report_file.h"
#include "core/draft.h"
#include "jobs/export/files.h"
#include "report/wording.h"
#include "tape/folder.h"

namespace optape {
namespace {

class TestCommand : public Command {
 public:
  void declare(Flags& flags) override {
    job_.judging.worker.timeout_seconds = 120;
    SubjectOptions& subject = options_.subject;
    flags.add("FILE", "PATH", subject.path,
              "A Python file that defines kernel, reference and get_inputs; or "
              "a source, with --call");
    flags.add("--call", "ID", subject.call, "The recorded call to start from");
    flags.add("--engine", "ENGINE", subject.engine,
              "Test this in place of the kernel, as module:PATH");
    flags.add("--device", "DEVICE", subject.device,
              "Run it there (default: where its example is)");
    flags.add("--seed", "N", seed_,
              "Of the example and of the probes (default 0; by chance with "
              "--against)");
    flags.add_list("--pin", "PINS", options_.pins,
                   "Keep these, as x.shape[1], x.layout or x.range=0:1");
    flags.add_list("--may-write", "INPUTS", subject.may_write,
                   "The kernel may overwrite these, or grad_output");
    flags.add_list("--dtypes", "DTYPES", options_.search.dtypes,
                   "Also try these types, as bf16,f16");
    flags.add_switch("--huge", options_.search.tries_huge,
                     "Also try tensors of over 2^31 elements");
    flags.add("--probe", "PROBE", options_.probe, "Run only this probe");
    flags.add("--max-time", "SECONDS", options_.seconds,
              "Then start no more probes (default 300; 0 is no limit)");
    flags.add("-o,--output", "DIR", folder_,
              "Keep the failing probes there, as a tape with a report");
    flags.add_switch("--overwrite", overwrites_,
                     "Replace a tape that is there");
    grading_.declare(flags, job_);
    job_.declare_output(flags);
    job_.declare_gate(flags);
    job_.declare_judging(flags);
  }

  int run() override {
    grading_.start(job_);
    job_.start();
    options_.subject.judging = job_.judging;
    const bool is_seeded = seed_ >= 0;
    seed_ = std::max<int64_t>(seed_, 0);
    options_.subject.seed = options_.search.seed = seed_;
    if (grading_.is_wanted())
      return grading_.run({.test = options_, .is_seeded = is_seeded}, job_,
                          folder_, overwrites_);
    check_paths();
    options_.keeps_calls = !folder_.empty();
    if (isatty(STDERR_FILENO) != 0) {
      options_.on_progress = [](size_t count) {
        fmt::print(stderr, "\roptape: {} tried\x1b[K",
                   counted(static_cast<int64_t>(count), "probe"));
      };
      options_.on_progress(0);
    }
    TestResults test = test_kernel(options_);
    Results& results = test.results;
    results.source = options_.subject.path;
    results.rerun = own_words();
    job_.judging.annotate(results);
    job_.complete(results);
    if (!folder_.empty() && !test.bugs.empty()) keep(test);
    if (job_.prints_json())
      return job_.deliver(results, "", test_as_json(test));
    return job_.deliver_text(
        results, test_as_text(test, uses_color(), [&](const CallResult& call) {
          return replay_command(results, call);
        }));
  }

 private:
  void check_paths() const {
    const SubjectOptions& subject = options_.subject;
    if (subject.call.empty() && !subject.path.ends_with(".py"))
      throw UsageError(
          "{} is no Python file; to start from a recorded call, name it with "
          "--call ID",
          subject.path);
    if (subject.call.empty() && !is_regular_file(Path(subject.path)))
      throw Error("there is no file {}", subject.path);
    const Path folder = folder_;
    if (!folder_.empty() && exists(folder) && !is_empty(folder) &&
        !(overwrites_ && is_tape(folder / "tape")))
      throw UsageError("{} is not empty; choose another with -o{}", folder_,
                       is_tape(folder / "tape") ? ", or add --overwrite" : "");
    std::error_code absent;
    if (equivalent(folder, subject.path, absent) ||
        equivalent(folder / "tape", subject.path, absent))
      throw UsageError("{} is the source; choose another with -o", folder_);
    if (!folder_.empty()) require_room_for_report(folder);
  }

  // All that decides what a probe is.
  Words own_words() const {
    const SubjectOptions& subject = options_.subject;
    Words words = {"test", subject.path};
    for (const auto& [flag, value] :
         {std::pair("--call", subject.call),
          {"--engine", subject.engine},
          {"--device", subject.device},
          {"--seed", seed_ != 0 ? std::to_string(seed_) : ""},
          {"--pin", join(options_.pins, ",")},
          {"--may-write", join(subject.may_write, ",")}}) {
      if (!value.empty()) append(words, {flag, value});
    }
    return words;
  }

  void keep(const TestResults& test) const {
    const Path folder = folder_;
    const FolderDraft draft(folder);
    create_directory(draft.path());
    TapeExport tape(draft.path() / "tape");
    Results kept;
    name_source(kept, folder_);
    int64_t stream = 0;
    int64_t number = 0;
    for (const TestResults::Finding& bug : test.bugs) {
      tape.add(bug.kept);
      CallResult& call = kept.calls.emplace_back(test.results.calls[bug.call]);
      call.id = fmt::format("{}:{}", stream, number++);
      call.origin.site.code = bug.trigger;
      call.origin.site.file = std::exchange(call.probe, {});
      if (bug.kept.state != CallState::kReturned)
        std::tie(stream, number) = std::pair(stream + 1, 0);
    }
    tape.close();
    if (is_tape(folder / "tape")) remove_tape(folder / "tape");
    draft.commit();
    JudgingOptions judging = job_.judging;
    const SubjectOptions& subject = options_.subject;
    if (subject.call.empty() && subject.engine.empty())
      judging.worker.allowed_imports.push_back(subject.path);
    judging.annotate(kept);
    kept.engine = subject.engine.empty() ? recorded_engine(test.bugs[0].kept)
                                         : subject.engine;
    publish_report(kept, folder, false);
    Words replay = {"optape", "replay", folder_, "--engine", kept.engine};
    append(replay, kept.judging_flags);
    fmt::print(stderr, "optape: to run them again: {}\n",
               printable(shell_command(replay)));
  }

  TestOptions options_;
  GradingFlags grading_;
  int64_t seed_ = -1;
  std::string folder_;
  bool overwrites_ = false;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_test_command() {
  return std::make_unique<TestCommand>();
}

}  // namespace optape
