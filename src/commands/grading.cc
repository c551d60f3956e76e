#include "commands/grading.h"

#include <unistd.h>

#include <iostream>

#include "commands/report_file.h"
#include "commands/standard_output.h"
#include "jobs/grade/ledger.h"
#include "jobs/sharding.h"
#include "report/grades.h"

namespace optape {
namespace {

// For optape.grading.Grader: a request on each line, and an answer to each.
int serve_grades(const GradeOptions& options) {
  Grader grader(options);
  for (std::string line; std::getline(std::cin, line); flush_output()) {
    try {
      const Json request = Json::parse(line);
      const std::string workloads = request.value("workloads", "");
      const Problem problem =
          problem_of({"the candidate", request.at("candidate")},
                     {"the task", request.at("task")},
                     {workloads.empty() ? "" : "the workloads", workloads});
      fmt::print("{}\n", dump(grade_as_json(problem, grader.grade(problem))));
    } catch (const std::exception& error) {
      fmt::print("{}\n", dump({{"refusal", error.what()}}));
    }
  }
  return 0;
}

// All that may change a grade.
std::string settings_of(const GradeOptions& options) {
  const TestOptions& test = options.test;
  return dump({options.full_size, options.memory, options.times,
               options.is_seeded ? Json(test.search.seed) : Json(),
               test.seconds, test.pins, test.search.dtypes, test.subject.device,
               test.subject.may_write, test.subject.judging.numerics,
               test.subject.judging.worker.timeout_seconds});
}

// A task that does not run must not end the batch.
Json grade_or_excuse(Grader& grader, const Problem& problem) {
  Grade grade;
  try {
    grade = grader.grade(problem);
  } catch (const Unavailable&) {
    throw;
  } catch (const Error& error) {
    grade.cases.push_back(
        {.label = "its task", .workload = {}, .reason = error.what()});
  }
  return grade_as_json(problem, grade);
}

void grade_missing(const std::vector<Problem>& problems,
                   const std::vector<bool>& is_own, const Ledger& ledger,
                   const GradeOptions& options) {
  std::optional<Grader> grader;
  const int64_t total = std::ranges::count(is_own, true);
  int64_t done = 0;
  for (size_t i = 0; i < problems.size(); ++i) {
    if (!is_own[i]) continue;
    if (isatty(STDERR_FILENO) != 0)
      fmt::print(stderr, "\roptape: {} of {} graded\x1b[K", done++,
                 counted(total, "candidate"));
    if (!ledger.find(problems[i]).is_null()) continue;
    if (!grader) grader.emplace(options);
    ledger.add(problems[i], grade_or_excuse(*grader, problems[i]));
  }
}

}  // namespace

void GradingFlags::declare(Flags& flags, JobFlags& job) {
  flags.add("--against", "PATH", against_,
            "Grade FILE against a KernelBench task or folder, or a definition");
  flags.add("--workloads", "FILE", workloads_, "Of that definition");
  flags.add("--full-size", "WHEN", full_size_,
            "Also judge the task's own sizes: auto (default), always or never");
  flags.add("--max-memory", "SIZE", memory_,
            "What a candidate may allocate (default: half of the memory)");
  flags.add_switch(
      "--bench", times_,
      "Time a right candidate beside the eager and the compiled reference");
  flags.add_switch(
      "--count-own-shape", counts_own_shape_,
      "Score candidates that are right only for the task's own shape");
  flags.add("--shard", "I/N", job.selection.shard,
            "Only part I of N of a run, counted from 0");
  ray_.declare(flags);
}

void GradingFlags::start(JobFlags& job) const {
  ray_.start(job);
  if (!is_wanted() && (times_ || counts_own_shape_ || ray_.is_driver() ||
                       full_size_ != "auto" ||
                       !(workloads_ + memory_ + job.selection.shard).empty()))
    throw UsageError(
        "--bench, --workloads, --full-size, --max-memory, --count-own-shape, "
        "--shard and --ray need --against");
  if (!contains({"auto", "always", "never"}, full_size_))
    throw UsageError("--full-size {}: choose from auto, always and never",
                     full_size_);
}

int GradingFlags::run(GradeOptions options, const JobFlags& job,
                      const Path& output, bool overwrites) {
  const SubjectOptions& subject = options.test.subject;
  if (!(subject.call + subject.engine + options.test.probe).empty())
    throw UsageError("--call, --engine and --probe do not go with --against");
  options.full_size = full_size_;
  options.memory = memory_.empty() ? 0 : parse_byte_size(memory_);
  options.times = times_;
  options.writes_traces = !output.empty() && !is_directory(Path(subject.path));
  if (subject.path == "-") return serve_grades(options);
  if (is_directory(Path(subject.path)))
    return grade_run(options, job, output, overwrites);
  if (ray_.is_driver() || !job.selection.shard.empty())
    throw UsageError("--shard and --ray are for a run's folder, and {} is none",
                     subject.path);
  return grade_one(options, job, output);
}

int GradingFlags::grade_one(const GradeOptions& options, const JobFlags& job,
                            const Path& output) const {
  const auto named = [](const std::string& path) {
    return NamedText{path, path.empty() ? "" : read_text(path)};
  };
  const std::string& path = options.test.subject.path;
  const Problem problem =
      problem_of(named(path), named(against_), named(workloads_));
  if (!output.empty() && !problem.is_definition())
    throw UsageError(
        "-o is for a run's results or a solution's traces, and {} has neither",
        path);
  const Grade grade = Grader(options).grade(problem);
  const Json json = grade_as_json(problem, grade);
  if (!output.empty()) {
    create_directories(output);
    const std::string traces = grade_as_traces(problem, grade);
    write_file(output / "traces.jsonl", std::array{bytes_of(traces)}, true);
  }
  Results results;
  results.source = path;
  results.calls.push_back(grade_as_result(json, counts_own_shape_));
  job.complete(results);
  return job.prints_json() ? job.deliver(results, "", "\"grade\":" + dump(json))
                           : job.deliver_text(results, grade_as_text(json));
}

int GradingFlags::grade_run(const GradeOptions& options, const JobFlags& job,
                            Path output, bool overwrites) const {
  const std::string& run = options.test.subject.path;
  const std::vector<Problem> problems = problems_in(run, against_);
  if (output.empty()) output = run;
  // KernelBench's own results have that name too.
  if (exists(output / "eval_results.json") && !overwrites &&
      read_file(output / "eval_results.json").find("optape_status") ==
          std::string::npos)
    throw UsageError(
        "{} is there already; choose another folder with -o, or add "
        "--overwrite",
        (output / "eval_results.json").string());
  require_room_for_report(output);
  const Ledger ledger(output / "grades", settings_of(options));
  Results results;
  results.source = run;
  std::vector<bool> is_own(problems.size(), true);
  if (!job.selection.shard.empty()) {
    ShardPlan plan;
    for (const Problem& problem : problems)
      plan.add(static_cast<double>(problem.level),
               fmt::format("{} {}", problem.level, problem.number),
               problem.name);
    is_own = plan.deal(results.shard.emplace(parse_shard(job.selection.shard)));
  }
  if (ray_.is_driver()) ray_.run(job);
  grade_missing(problems, is_own, ledger, options);
  Batch all{run, {}, counts_own_shape_};
  Batch own = all;
  for (size_t i = 0; i < problems.size(); ++i) {
    const Json grade = ledger.find(problems[i]);
    if (!grade.is_null()) all.grades.push_back(grade);
    if (!is_own[i]) continue;
    own.grades.push_back(grade);
    results.calls.push_back(grade_as_result(grade, counts_own_shape_));
    results.calls.back().position = static_cast<int64_t>(i);
  }
  job.complete(results);
  // Whichever shard ends last writes these.
  if (all.grades.size() == problems.size()) {
    for (const auto& [name, text] : batch_as_eval_results(all))
      replace_file(output / name, text);
    publish_page(batch_as_html(all), output, false);
  }
  return job.prints_json()
             ? job.deliver(results, "", "\"batch\":" + dump(batch_as_json(own)))
             : job.deliver_text(results, batch_as_text(own));
}

}  // namespace optape
