#include "report/grades.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/statistics.h"
#include "report/assets.h"
#include "report/template.h"
#include "report/wording.h"

namespace optape {
namespace {

std::string feedback_of(const CaseGrade& one) {
  if (!one.reason.empty()) return one.reason;
  Words lines;
  for (const TestResults::Finding& bug : one.test.bugs) {
    const CallResult& call = one.test.results.calls[bug.call];
    if (call.judgement().verdict <= Verdict::kSuspect) continue;
    lines.push_back(fmt::format(
        "It {} {}, with {}:",
        call.judgement().verdict == Verdict::kError ? "raises" : "fails",
        bug.trigger, call.signature.substr(0, call.signature.find(" ->"))));
    for (const std::string& line : findings(call)) lines.push_back("  " + line);
  }
  for (const Notice& notice : one.test.results.notices) {
    if (notice.is_failure) lines.push_back(notice.text);
  }
  for (const CallResult& call : one.test.results.calls) {
    if (lines.empty() && one.standing != Standing::kRight &&
        call.judgement().verdict != Verdict::kPass)
      lines.push_back(call.judgement().reason);
  }
  return join(lines, "\n");
}

Json speedup_json(const std::optional<Speedup>& speedup) {
  if (!speedup) return {};
  return {{"baseline_ms", speedup->baseline_ms},
          {"speedup", speedup->ratio},
          {"interval", speedup->interval}};
}

Json timing_json(const CaseGrade& one) {
  const std::vector<double>& times = one.race->times_ms;
  const double mean = mean_of(times);
  double squares = 0;
  for (const double time : times) squares += (time - mean) * (time - mean);
  return {{"sizes", one.label},
          {"mean", mean},
          {"std", std::sqrt(squares / static_cast<double>(times.size()))},
          {"min", std::ranges::min(times)},
          {"max", std::ranges::max(times)},
          {"num_trials", times.size()},
          {"eager", speedup_json(one.race->over_eager)},
          {"compiled", speedup_json(one.race->over_compiled)}};
}

std::string trace_status(const CaseGrade& one, const std::string& feedback) {
  const auto says = [&](const char* words) {
    return feedback.find(words) != std::string::npos;
  };
  if (one.standing <= Standing::kOwnShapeOnly) return "PASSED";
  if (says("gave no answer")) return "TIMEOUT";
  if (!one.was_loaded) return "COMPILE_ERROR";
  if (says(" has shape ") || says(" is missing")) return "INCORRECT_SHAPE";
  if (says(" has dtype ")) return "INCORRECT_DTYPE";
  return one.standing == Standing::kError || !one.closeness
             ? "RUNTIME_ERROR"
             : "INCORRECT_NUMERICAL";
}

bool scores(const Json& grade, const Batch& batch) {
  return grade.at("status") == "right" ||
         (batch.counts_own_shape && grade.at("status") == "own_shape_only");
}

std::string speed_text(const Json& timing, const char* baseline) {
  const Json& found = timing.is_null() ? timing : timing.at(baseline);
  if (found.is_null()) return {};
  return fmt::format("{:.3g}x ({:.3g} to {:.3g})",
                     found.at("speedup").get<double>(),
                     found.at("interval")[0].get<double>(),
                     found.at("interval")[1].get<double>());
}

std::string rule_text(const Json& grade) {
  const Json& rule = grade.at("benchmark_rule");
  return rule.is_null() ? "not run" : rule.get<bool>() ? "passes" : "fails";
}

Words summary_lines(const Batch& batch) {
  const Json json = batch_as_json(batch);
  Words counts;
  for (const auto& [status, count] : json.at("counts").items())
    counts.push_back(fmt::format("{} {}", count.get<int64_t>(), status));
  Words scores;
  for (const auto& [p, share] : json.at("fast_p").items())
    scores.push_back(fmt::format("fast_{} = {:.3g}", p, share.get<double>()));
  return {
      fmt::format("Graded {}: {}",
                  counted(std::ssize(batch.grades), "candidate"),
                  join(counts, ", ")),
      fmt::format("The benchmark's own rule passes {} that do not count here.",
                  json.at("passed_only_by_the_benchmark").get<int64_t>()),
      fmt::format("Of the {} in this run: {}. Candidates that are right only "
                  "for the task's own shape {}.",
                  counted(json.at("problems"), "problem"), join(scores, ", "),
                  batch.counts_own_shape ? "count" : "do not count")};
}

}  // namespace

Json grade_as_json(const Problem& problem, const Grade& grade) {
  const CaseGrade& telling = grade.telling_case();
  std::string feedback = feedback_of(telling);
  if (!feedback.empty() && grade.cases.size() > 1)
    feedback = fmt::format("At {}: {}", telling.label, feedback);
  if (grade.standing == Standing::kOwnShapeOnly)
    feedback = "It is right only for the task's own shape. " + feedback;
  Json json = {
      {"name", problem.name},
      {"level", problem.level},
      {"problem", problem.number},
      {"sample", problem.sample},
      {"status", name_of(grade.standing)},
      {"feedback", feedback},
      {"compiled", std::ranges::any_of(grade.cases, &CaseGrade::was_loaded)},
      {"benchmark_rule", nullptr},
      {"speedup", nullptr},
      {"timing", nullptr},
      {"pytorch_share",
       grade.pytorch_share ? Json(*grade.pytorch_share) : Json()},
      {"seed", grade.seed},
      {"hardware", grade.hardware},
      {"seconds", grade.seconds}};
  Words notes;
  for (const CaseGrade& one : grade.cases) {
    json["cases"].push_back({{"sizes", one.label},
                             {"status", name_of(one.standing)},
                             {"probes", one.test.results.calls.size()},
                             {"feedback", feedback_of(one)}});
    // KernelBench looks at the task's own sizes alone, and the others at all.
    if (one.was_tried && (one.closeness || one.standing > Standing::kUnchecked))
      json["benchmark_rule"] =
          one.closeness && one.closeness->is_close &&
          !(problem.is_definition() && json["benchmark_rule"] == false);
    if (one.race && one.race->is_thorough &&
        grade.standing <= Standing::kOwnShapeOnly &&
        grade.standing != Standing::kUnchecked) {
      json["timing"] = timing_json(one);
      json["speedup"] = one.race->over_eager->ratio;
    }
    for (const Notice& notice : one.test.results.notices) {
      if (!notice.is_failure && !contains(notes, notice.text))
        notes.push_back(notice.text);
    }
  }
  json["notes"] = notes;
  return json;
}

std::string grade_as_traces(const Problem& problem, const Grade& grade) {
  std::string lines;
  for (const CaseGrade& one : grade.cases) {
    // The schema has no status for what could not be judged.
    if (one.standing == Standing::kUnchecked || !one.is_own) continue;
    // A bug that showed on other inputs is in this workload's kernel too.
    const bool is_right = one.standing == Standing::kRight;
    const CaseGrade& telling = is_right && grade.standing == Standing::kWrong
                                   ? grade.telling_case()
                                   : one;
    const std::string feedback = feedback_of(telling);
    const std::string status = trace_status(telling, feedback);
    Json evaluation = {
        {"status", status},
        {"environment",
         {{"hardware", grade.hardware},
          {"libs", {{"torch", grade.torch_version}}}}},
        {"timestamp",
         fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr)))},
        {"log", feedback},
        {"correctness", nullptr},
        {"performance", nullptr}};
    if (status == "PASSED" || status == "INCORRECT_NUMERICAL")
      evaluation["correctness"] = {
          {"max_relative_error", one.closeness.value().relative_error},
          {"max_absolute_error", one.closeness.value().absolute_error}};
    if (status == "PASSED")
      evaluation["performance"] = {
          {"latency_ms", mean_of(one.race.value().times_ms)},
          {"reference_latency_ms", one.race->over_eager->baseline_ms},
          {"speedup_factor", one.race->over_eager->ratio}};
    lines += dump({{"definition", problem.task.at("definition").at("name")},
                   {"workload", one.workload},
                   {"solution", problem.candidate.at("solution").at("name")},
                   {"evaluation", evaluation}}) +
             "\n";
  }
  return lines;
}

CallResult grade_as_result(const Json& grade, bool counts_own_shape) {
  std::string status = grade.at("status");
  if (counts_own_shape && status == "own_shape_only") status = "right";
  CallResult result;
  result.id = result.op = grade.at("name");
  result.recorded =
      Judgement::without_method(status == "right"       ? Verdict::kPass
                                : status == "unchecked" ? Verdict::kUnchecked
                                : status == "error"     ? Verdict::kError
                                                        : Verdict::kFail,
                                grade.at("feedback"));
  if (status != "unchecked" && status != "error")
    result.recorded->method = Method::kGraph;
  return result;
}

std::string grade_as_text(const Json& grade) {
  std::string text =
      fmt::format("{}: {}\n", grade.at("name").get<std::string>(),
                  replace_all(grade.at("status").get<std::string>(), "_", " "));
  for (const Json& one : grade.at("cases"))
    text += one.at("probes") == 0
                ? fmt::format("  {}: {}\n", one.at("sizes").get<std::string>(),
                              one.at("feedback").get<std::string>())
                : fmt::format("  {}: {} on {}\n",
                              one.at("sizes").get<std::string>(),
                              one.at("status").get<std::string>(),
                              counted(one.at("probes"), "probe"));
  text += fmt::format("By the benchmark's own rule it {}.\n",
                      grade.at("benchmark_rule").is_null() ? "has no verdict"
                                                           : rule_text(grade));
  if (grade.at("pytorch_share") == 1)
    text += "All of its work was done by PyTorch's own operators.\n";
  for (const char* baseline : {"eager", "compiled"}) {
    if (const std::string speed = speed_text(grade.at("timing"), baseline);
        !speed.empty())
      text +=
          fmt::format("Speed over the {} reference, at {}: {}\n", baseline,
                      grade["timing"].at("sizes").get<std::string>(), speed);
  }
  for (const Json& note : grade.at("notes"))
    text += "Note: " + note.get<std::string>() + "\n";
  if (grade.at("status") != "right")
    text += fmt::format("\n{}\nTo repeat these probes, add --seed {}.\n",
                        grade.at("feedback").get<std::string>(),
                        grade.at("seed").get<uint64_t>());
  return printable_lines(text);
}

std::map<std::string, std::string> batch_as_eval_results(const Batch& batch) {
  std::map<int64_t, Json> levels;
  for (const Json& grade : batch.grades) {
    const bool is_timed = scores(grade, batch) && !grade.at("timing").is_null();
    levels[grade.at("level")][dump(grade.at("problem"))].push_back(
        {{"sample_id", grade.at("sample")},
         {"compiled", grade.at("compiled")},
         {"correctness", scores(grade, batch)},
         {"metadata",
          {{"hardware", grade.at("hardware")},
           {"optape_status", grade.at("status")},
           {"optape_feedback", grade.at("feedback")},
           {"benchmark_rule", grade.at("benchmark_rule")}}},
         {"runtime", is_timed ? grade["timing"].at("mean") : Json(-1.0)},
         {"runtime_stats", is_timed ? grade["timing"] : Json::object()}});
  }
  std::map<std::string, std::string> files;
  for (const auto& [level, json] : levels)
    files[levels.size() == 1 ? "eval_results.json"
                             : fmt::format("eval_results_level_{}.json",
                                           level)] = dump(json, 2) + "\n";
  return files;
}

Json batch_as_json(const Batch& batch) {
  Json json = {{"counts", Json::object()}, {"fast_p", Json::object()}};
  std::map<std::pair<int64_t, int64_t>, const Json*> firsts;
  int64_t lenient = 0;
  bool is_timed = false;
  for (const Json& grade : batch.grades) {
    const std::string status = grade.at("status");
    json["counts"][status] = json["counts"].value(status, 0) + 1;
    firsts.try_emplace({grade.at("level"), grade.at("problem")}, &grade);
    lenient +=
        grade.at("benchmark_rule") == true && !scores(grade, batch) ? 1 : 0;
    is_timed |= !grade.at("speedup").is_null();
  }
  for (const double p : {0.0, 0.5, 0.8, 1.0, 1.5, 2.0}) {
    const auto count = std::ranges::count_if(firsts, [&](const auto& one) {
      const Json& grade = *one.second;
      return scores(grade, batch) && (p == 0 || grade.at("speedup") > p);
    });
    if (p == 0 || is_timed)
      json["fast_p"][fmt::format("{:g}", p)] =
          static_cast<double>(count) /
          std::max(1.0, static_cast<double>(firsts.size()));
  }
  json.update({{"problems", firsts.size()},
               {"counts_own_shape", batch.counts_own_shape},
               {"passed_only_by_the_benchmark", lenient},
               {"grades", batch.grades}});
  return json;
}

std::string batch_as_text(const Batch& batch) {
  std::string text =
      fmt::format("{:>5} {:>7} {:>6}  {:14} {:9} {}\n", "level", "problem",
                  "sample", "optape", "benchmark", "speed or reason");
  for (const Json& grade : batch.grades) {
    const std::string reason =
        replace_all(grade.at("feedback").get<std::string>(), "\n ", "");
    text +=
        printable(fmt::format(
            "{:5} {:7} {:6}  {:14} {:9} {}", grade.at("level").get<int64_t>(),
            grade.at("problem").get<int64_t>(),
            grade.at("sample").get<int64_t>(),
            grade.at("status").get<std::string>(), rule_text(grade),
            reason.empty() ? speed_text(grade.at("timing"), "eager")
                           : reason.substr(0, 150))) +
        "\n";
  }
  return text + join(summary_lines(batch), "\n") + "\n";
}

std::string batch_as_html(const Batch& batch) {
  const Words lines = summary_lines(batch);
  Json page = {{"style", assets::report_css},
               {"source", batch.source},
               {"headline", lines[0]},
               {"lines", Words(lines.begin() + 1, lines.end())}};
  for (Json row : batch.grades) {
    row.update(
        {{"tone", row.at("status") == "own_shape_only"
                      ? "suspect"
                      : name_of(grade_as_result(row).judgement().verdict)},
         {"rule", rule_text(row)},
         {"eager", speed_text(row.at("timing"), "eager")},
         {"compiled", speed_text(row.at("timing"), "compiled")},
         {"only_pytorch", row.at("pytorch_share") == 1}});
    page["rows"].push_back(std::move(row));
  }
  return render(assets::grades_html, page);
}

}  // namespace optape
