#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "commands/commands.h"
#include "commands/job_flags.h"
#include "commands/report_file.h"
#include "commands/report_flags.h"
#include "commands/run_folder.h"
#include "core/text.h"
#include "jobs/live/live_judge.h"
#include "jobs/record.h"
#include "jobs/verify.h"
#include "report/text.h"
#include "tape/folder.h"

namespace optape {
namespace {

// As a shell reports a command that it cannot start.
constexpr int kNotStarted = 127;

void parse_steps(const std::string& text, RecordOptions& options) {
  const std::vector<std::string> bounds = split(text, ':');
  options.first_step =
      bounds.front().empty() ? 0 : parse_integer(bounds.front()).value_or(-1);
  if (!bounds.back().empty()) {
    options.end_step = parse_integer(bounds.back()).value_or(-1);
  }
  if (bounds.size() != 2 || options.first_step < 0 ||
      (options.end_step && *options.end_step <= options.first_step)) {
    throw UsageError(
        "--steps {}: write A:B for steps A up to but not including B, counted "
        "from 0; either may be left out",
        text);
  }
}

std::vector<int64_t> parse_ranks(const std::vector<std::string>& items) {
  std::vector<int64_t> ranks;
  for (const std::string& item : items) {
    const std::vector<std::string> bounds = split(item, '-');
    const int64_t first = parse_integer(bounds.front()).value_or(-1);
    const int64_t last = parse_integer(bounds.back()).value_or(-1);
    if (bounds.size() > 2 || first < 0 || last < first || last - first > 9999) {
      throw UsageError("--ranks {}: write ranks such as 0,4-7", item);
    }
    for (int64_t rank = first; rank <= last; ++rank) ranks.push_back(rank);
  }
  return ranks;
}

int parse_signal(const std::string& name) {
  if (name == "USR1" || name == "SIGUSR1") return SIGUSR1;
  if (name == "USR2" || name == "SIGUSR2") return SIGUSR2;
  throw UsageError("--toggle-signal {}: choose USR1 or USR2", name);
}

class RunCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.add(
        "-o,--output", "DIR", folder_,
        "Where the tape, the trace and the report go (default optape_out)");
    flags.add_switch(
        "--overwrite", overwrites_,
        "Replace the run in DIR, once the new one has recorded something");
    flags.add_switch("--no-verify", skips_verify_, "Only record");
    flags.add_switch("--no-report", skips_report_, "Write no index.html");
    flags.add_switch("--trace-only", traces_only_,
                     "Record no tensors: report only what torch.compile did");
    flags.add("--include", "GLOB", options_.include,
              "Record only these operators or module paths");
    flags.add("--exclude", "GLOB", options_.exclude,
              "Do not record these operators or module paths");
    flags.add("--hook", "GLOB", options_.hooks,
              "Record these functions, methods or Triton kernels, as "
              "'package.module.name*'");
    flags.add("--sample", "N", options_.sample,
              "Record the first N calls of each operator, shapes and dtypes");
    flags.add("--steps", "A:B", steps_,
              "Record from optimizer step A, or optape.step(), up to B");
    flags.add_list("--ranks", "RANKS", ranks_, "Record only these, as 0,4-7");
    flags.add("--start-after", "SECONDS", options_.start_after_seconds,
              "Start recording this long after the program starts");
    flags.add("--toggle-signal", "SIGNAL", signal_,
              "USR1 or USR2, sent to optape, turns recording on and off");
    flags.add_switch("--paused", options_.starts_paused,
                     "Start with recording off, until --toggle-signal");
    flags.add("--max-size", "SIZE", max_size_,
              "Drop each process's oldest calls beyond this (default 20GiB, or "
              "less if the disk has less)");
    flags.add("--keep-last", "N", options_.limits.keep_last,
              "Keep only the last N calls of each process");
    flags.add("--keep", "WHAT", keep_,
              "all (the default), or failures: judge while the program runs, "
              "and keep only the calls that do not pass");
    flags.add_list("--stop-on", "VALUE", stop_on_,
                   "End the program at the first call that makes a nan, an inf "
                   "or either, or soon after the first to fail");
    flags.add_switch("--against-eager", options_.compares_with_eager,
                     "Also call each torch.compile function uncompiled, and "
                     "compare; its side effects happen twice");
    flags.add("--max-tensor-size", "SIZE", max_tensor_size_,
              "List a call without data if it touches more of one tensor "
              "(default 2GiB)");
    report_.declare(flags);
    job_.declare(flags);
  }

  void take_program(const std::vector<std::string>& words) override {
    options_.command = words;
  }

  int run() override {
    job_.start();
    report_.start();
    read_recording_flags();
    RunFolder folder(folder_, overwrites_, report_.logs());
    const Path tape = folder.place() / "tape";
    options_.trace_folder = folder.place() / "trace";
    int program_status = 0;
    try {
      if (!traces_only_) create_tape(tape);
      program_status =
          traces_only_ ? trace_program(options_) : record_and_judge(tape);
    } catch (const Unavailable& error) {
      report_error(error);
      folder.discard();
      return kNotStarted;
    }
    hand_on_logs(options_.trace_folder);
    folder.replace_earlier_run();
    const bool is_kept = folder.keeps_earlier_run();
    skips_report_ |= is_kept;
    int status = 1;
    try {
      status = examine(folder.place());
    } catch (const UsageError& error) {
      report_error(error);
      status = 2;
    } catch (const std::exception& error) {
      report_error(error);
    }
    if (program_status != 0) status = program_status;
    if (!is_kept) return report_.finish(folder_, status);
    folder.discard();
    fmt::print(stderr,
               "optape: nothing was recorded, so {} still holds the earlier "
               "run\n",
               printable(folder_));
    return std::max(status, 1);
  }

 private:
  // The program's interpreter has the PyTorch that the program ran on.
  JudgingOptions judging_for(const Path& tape) const {
    JudgingOptions judging = job_.judging;
    if (std::getenv("OPTAPE_PYTHON") == nullptr)
      judging.worker.python = recorded_python(tape);
    return judging;
  }

  int record_and_judge(const Path& tape) {
    if (keep_ == "all" && !options_.stops_at_failure)
      return record_program(tape, options_);
    const auto print = [](const CallResult& failure) {
      fmt::print(stderr, "optape: a call has failed\n{}",
                 verdict_as_text(failure, false));
    };
    const int64_t max_size = options_.limits.max_size;
    LiveJudge judge(tape,
                    {keep_ == "failures", options_.stops_at_failure,
                     max_size != 0 ? max_size : default_max_size(tape),
                     job_.selection, [&] { return judging_for(tape); }, print});
    RecordOptions options = options_;
    options.meanwhile = std::bind_front(&LiveJudge::follow, &judge);
    RecorderLimits& limits = options.limits;
    if (keep_ == "failures") {
      if (limits.keep_last == 0) limits.keep_last = LiveOptions::kWindow;
      // Dropping old calls is what was asked for, and so no loss.
      if (max_size == 0) limits.max_size = default_max_size(tape) / 2;
    }
    const int status = record_program(tape, options);
    judge.finish();
    return status;
  }

  void read_live_flags() {
    if (keep_ != "all" && keep_ != "failures")
      throw UsageError("--keep {}: choose all or failures", keep_);
    for (const std::string& value : stop_on_) {
      if (!contains({"nan", "inf", "fail"}, value))
        throw UsageError("--stop-on {}: choose nan, inf or fail", value);
      if (value == "fail") {
        options_.stops_at_failure = true;
      } else if (options_.stop_on != "inf") {
        options_.stop_on = value;
      }
    }
    const bool keeps_some = keep_ != "all";
    const std::string_view flag = keeps_some ? "--keep" : "--stop-on";
    if (traces_only_ && (keeps_some || !stop_on_.empty()))
      throw UsageError("{} needs tensors, which --trace-only leaves out", flag);
    if (skips_verify_ && (keeps_some || options_.stops_at_failure))
      throw UsageError("{} needs verdicts, which --no-verify leaves out", flag);
    if (keeps_some && !job_.selection.ids.empty())
      throw UsageError("--keep numbers calls anew, so --call cannot name one");
  }

  void read_recording_flags() {
    if (options_.command.empty()) {
      throw UsageError("give a program, as in `optape run -- python model.py`");
    }
    for (const std::string& hook : options_.hooks) {
      if (hook.find('.') == std::string::npos ||
          hook.find_first_of("*?[") < hook.find('.'))
        throw UsageError(
            "--hook {}: start with the name of a package, as in "
            "'flashinfer.norm.*'",
            hook);
    }
    report_.logs().prepare(options_);
    if (!steps_.empty()) parse_steps(steps_, options_);
    read_live_flags();
    options_.ranks = parse_ranks(ranks_);
    if (!signal_.empty()) options_.toggle_signal = parse_signal(signal_);
    if (options_.starts_paused && signal_.empty()) {
      throw UsageError(
          "--paused needs --toggle-signal, or nothing is recorded");
    }
    if (!max_size_.empty())
      options_.limits.max_size = parse_byte_size(max_size_);
    if (!max_tensor_size_.empty()) {
      options_.limits.max_tensor_size = parse_byte_size(max_tensor_size_);
    }
  }

  int publish(Results* results, bool is_quiet) const {
    return report_.publish(
        {folder_, results, skips_report_ ? "" : folder_, false, is_quiet},
        job_);
  }

  int examine(const Path& run) {
    const Path tape = run / "tape";
    // The logs lie beside the report, and are often handed on with it.
    report_.logs().remove_secrets(run / "trace");
    if (!report_.logs().choose_run(run) && traces_only_)
      throw Error(
          "nothing was compiled, so there is no trace. torch.compile logs when "
          "a compiled function is first called, unless TORCHDYNAMO_DISABLE or "
          "TORCH_COMPILE_DISABLE is set, or the program changes TORCH_TRACE. "
          "Without --trace-only, eager operators are checked");
    if (traces_only_) return publish(nullptr, false);
    const std::unique_ptr<Source> source = open_source(tape);
    if (skips_verify_) return summarize(*source);
    job_.judging = judging_for(tape);
    Results results =
        verify(*source, job_.selection, job_.judging, JobFlags::progress());
    name_source(results, folder_);
    job_.complete(results);
    return publish(&results, false);
  }

  int summarize(const Source& source) const {
    Results results = survey(source, job_.selection);
    results.source = folder_;
    for (const CallResult& call : results.calls) {
      if (call.judgement().verdict != Verdict::kIncomplete) continue;
      results.notices.push_back(
          {true, fmt::format("{} {}: {}", call.id, call.op,
                             call.judgement().reason)});
    }
    fmt::print(stderr, "optape: recorded {} in {}\n{}",
               counted(source.size(), "call"), printable(folder_),
               notices_as_text(results.notices));
    publish(&results, true);
    return source.size() > 0 && Gate{}.accepts(results) ? 0 : 1;
  }

  std::string folder_ = "optape_out";
  bool overwrites_ = false;
  bool skips_verify_ = false;
  bool skips_report_ = false;
  bool traces_only_ = false;
  ReportFlags report_;
  std::string keep_ = "all";
  Words stop_on_;
  std::string steps_;
  std::vector<std::string> ranks_;
  std::string signal_;
  std::string max_size_;
  std::string max_tensor_size_;
  RecordOptions options_;
  JobFlags job_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() {
  return std::make_unique<RunCommand>();
}

}  // namespace optape
