#include "jobs/grade/grader.h"

#include <unistd.h>

#include <algorithm>
#include <random>

namespace optape {
namespace {

// Judging takes about so many bytes for each element that a task makes.
constexpr double kBytesPerElement = 64;
// Beyond these, judging one probe takes many seconds.
constexpr double kMostElements = 1 << 26;
constexpr double kMostOperations = 1.5e11;
constexpr double kMostInterpreted = 4e6;

double physical_memory() {
  return static_cast<double>(sysconf(_SC_PHYS_PAGES)) *
         static_cast<double>(sysconf(_SC_PAGESIZE));
}

std::optional<Tolerance> tolerance_of(const Json& workload) {
  if (workload.is_null()) return std::nullopt;
  const Json own = workload.value("tolerance", Json::object());
  return Tolerance{own.value("max_atol", 1e-2), own.value("max_rtol", 1e-2),
                   own.value("required_matched_ratio", 0.99)};
}

// Whether it is right at the example's shapes, whatever the values. If another
// shape failed, the search ended early, so the values are tried here.
bool holds_at_example(Prober& prober, const InputMaker& maker) {
  const Probe example = prober.example();
  if (std::ranges::none_of(prober.results(), &ProbeResult::is_wrong))
    return true;
  // It is run anew, since a kernel may be right for its first calls alone.
  if (prober.run(example).is_wrong() ||
      prober.try_again(example).second.judgement.verdict >= Verdict::kError)
    return false;
  Probe varied = example.with("call", "second");
  for (const Input& input : maker.inputs()) {
    if (input.kind == Input::Kind::kReal || input.is_weight)
      varied = varied.with(input.name + ".values", "signed");
  }
  // The same values and calls, at those shapes.
  const std::deque<ProbeResult> results = prober.results();
  return !prober.run(varied).is_wrong() &&
         std::ranges::none_of(results, [&](const ProbeResult& one) {
           return one.is_wrong() &&
                  prober.run(one.probe.with(example)).is_wrong();
         });
}

bool refuses_other_shapes(const Prober& prober) {
  const auto count = [&](ProbeResult::Status status) {
    return std::ranges::count_if(prober.results(), [&](const ProbeResult& one) {
      return one.status == status &&
             one.probe.with(prober.example()).features != one.probe.features;
    });
  };
  return count(ProbeResult::Status::kRefused) > 0 &&
         count(ProbeResult::Status::kJudged) == 0;
}

// A few passes among many probes that rounding drowns are luck.
Standing standing_of(const Results& results) {
  if (results.count(Verdict::kFail) > 0 ||
      std::ranges::any_of(results.notices, &Notice::is_failure))
    return Standing::kWrong;
  if (results.count(Verdict::kError) > 0) return Standing::kError;
  const int64_t passes =
      results.count(Verdict::kPass) + results.count(Verdict::kSuspect);
  return passes > 0 && 4 * passes >= std::ssize(results.calls)
             ? Standing::kRight
             : Standing::kUnchecked;
}

Standing standing_of(const std::vector<CaseGrade>& cases) {
  Standing worst = Standing::kRight;
  bool has_right = false;
  bool has_own = false;
  bool holds_own_shapes = true;
  for (const CaseGrade& one : cases) {
    has_right |= one.standing == Standing::kRight;
    if (one.standing != Standing::kUnchecked)
      worst = std::max(worst, one.standing);
    holds_own_shapes &= !one.is_wrong_at_any_shape;
    if (one.is_own && one.was_tried) {
      has_own = true;
      holds_own_shapes &= one.is_right_as_given;
    }
  }
  if (worst == Standing::kRight)
    return has_right ? worst : Standing::kUnchecked;
  return has_own && holds_own_shapes ? Standing::kOwnShapeOnly : worst;
}

}  // namespace

std::string_view name_of(Standing standing) {
  constexpr std::array<std::string_view, 5> kNames = {
      "right", "unchecked", "own_shape_only", "wrong", "error"};
  return kNames.at(static_cast<size_t>(standing));
}

const CaseGrade& Grade::telling_case() const {
  const auto weight = [&](const CaseGrade& one) {
    return std::tuple(one.was_tried, one.standing == standing,
                      one.standing > Standing::kUnchecked);
  };
  return *std::ranges::max_element(cases, {}, weight);
}

Grader::Grader(GradeOptions options)
    : options_(std::move(options)),
      nursery_(options_.test.subject.judging.worker.python) {
  if (options_.memory == 0)
    options_.memory = static_cast<int64_t>(physical_memory() / 2);
}

WorkerStart Grader::start_with(Json order, const Path& folder) {
  order["folder"] = folder.string();
  return nursery_.start_with(dump(order));
}

const Json& Grader::survey_of(const Problem& problem) {
  const std::string key = dump(problem.task);
  if (const auto known = surveys_.find(key); known != surveys_.end())
    return known->second;
  const ScratchFolder folder;
  TorchWorkerOptions options = options_.test.subject.judging.worker;
  options.start = start_with(problem.task, folder.path());
  Call request;
  request.invocation = Invocation{"task"};
  request.arguments = {{kMayWrite, {}}};
  try {
    return surveys_[key] = Json::parse(
               TorchWorker(options).ask("survey", request, {}).text);
  } catch (const InvalidCall& error) {
    throw Error("the task of {} does not run: {}", problem.name, error.what());
  }
}

std::string Grader::why_left_out(const Json& sizes, const Grade& so_far) const {
  if (so_far.cases.empty()) return why_too_large(sizes, true);
  const CaseGrade& first = so_far.cases[0];
  if (first.standing == Standing::kUnchecked && !first.was_loaded)
    return first.reason;
  if (first.is_wrong_at_any_shape && !options_.writes_traces)
    return "it is wrong at smaller sizes";
  if (first.is_interpreted && options_.full_size != "always" &&
      sizes.at("elements").get<double>() > kMostInterpreted)
    return "Triton's interpreter would take long; add --full-size always";
  return why_too_large(sizes, false);
}

std::string Grader::why_too_large(const Json& sizes, bool is_smallest) const {
  const double elements = sizes.at("elements");
  if (options_.full_size == "always") return {};
  if (elements * kBytesPerElement > physical_memory())
    return "judging them would not fit in memory";
  if (is_smallest) return {};
  if (options_.full_size == "never") return "--full-size is never";
  return elements > kMostElements ||
                 sizes.at("operations").get<double>() > kMostOperations
             ? "judging them would take long; add --full-size always"
             : "";
}

void Grader::try_case(const Problem& problem, const Json& sizes, bool is_timed,
                      Grade& grade) {
  CaseGrade& found = grade.cases.back();
  const ScratchFolder own_folder;
  const ScratchFolder task_folder;
  Json order = problem.task;
  order.update(sizes.at("order"));
  TestOptions test = options_.test;
  test.subject.path = "task";
  test.subject.seed = test.search.seed = grade.seed;
  test.subject.judging.worker.start = start_with(order, task_folder.path());
  test.subject.kernel_start = [&](const Json& brief) {
    Json own = problem.candidate;
    own.update({{"brief", brief}, {"memory", options_.memory}});
    return start_with(own, own_folder.path());
  };
  if (test.subject.device.empty())
    test.subject.device = survey_of(problem).at("device");
  // Both benchmarks promise a kernel contiguous tensors.
  test.pins.emplace_back("layout");
  const bool is_first = grade.cases.size() == 1;
  const bool is_small = sizes.at("elements").get<double>() < 3e6 &&
                        sizes.at("operations").get<double>() < 5e8;
  const bool is_known = !is_first && grade.cases[0].is_right_as_given;
  test.search.extent = is_small && !is_known ? SearchOptions::Extent::kBrief
                                             : SearchOptions::Extent::kFew;
  test.at_end = [&](Subject& subject, Prober& prober, const InputMaker& maker) {
    const ProbeResult& example = prober.run(prober.example());
    found.is_right_as_given = example.status == ProbeResult::Status::kJudged &&
                              holds_at_example(prober, maker);
    found.is_wrong_at_any_shape =
        example.has_passed() && !found.is_right_as_given;
    if (refuses_other_shapes(prober) && found.is_right_as_given)
      found.reason = "it raises on every other shape";
    found.is_interpreted = prober.is_interpreted();
    if (example.is_fatal()) return;
    found.closeness =
        measure_closeness(subject, prober, tolerance_of(found.workload));
    if (!found.is_right_as_given) return;
    if (is_first && is_small)
      grade.pytorch_share = measure_pytorch_share(subject, prober);
    if (is_timed || (options_.writes_traces && found.is_own))
      found.race = race(subject, prober, options_.times, grade.seed);
  };
  found.was_tried = true;
  try {
    found.test = test_kernel(test);
    found.was_loaded = true;
    found.standing = standing_of(found.test.results);
    if (found.standing != Standing::kRight) found.reason.clear();
    if (!found.reason.empty()) found.standing = Standing::kOwnShapeOnly;
    found.is_right_as_given &= found.standing != Standing::kUnchecked;
  } catch (const LoadFailure& error) {
    found.standing = Standing::kError;
    found.reason = fmt::format("it cannot be loaded: {}", error.what());
  } catch (const Unsupported& error) {
    found.reason = error.what();
  } catch (const Unavailable& error) {
    found.reason = error.what();
  } catch (const WorkerFailure& error) {
    found.reason =
        fmt::format("the reference could not be run: {}", error.what());
  }
  if (found.race && !found.race->failure.empty()) {
    found.standing = Standing::kWrong;
    found.is_right_as_given = false;
    found.reason =
        "a timed run failed: " + std::exchange(found.race, {})->failure;
  }
}

Grade Grader::grade(const Problem& problem) {
  const auto start = std::chrono::steady_clock::now();
  const Json& survey = survey_of(problem);
  Grade grade;
  grade.seed = options_.is_seeded ? options_.test.search.seed
                                  : std::random_device()() / 2;
  grade.hardware = survey.at("hardware");
  grade.torch_version = survey.at("torch");
  const Json& cases = survey.at("cases");
  for (size_t i = 0; i < cases.size(); ++i) {
    const Json& sizes = cases[i];
    std::string reason = why_left_out(sizes, grade);
    const bool is_tried = reason.empty();
    grade.cases.push_back(
        {.label = sizes.at("label"),
         .is_own = sizes.value("is_own", false),
         .workload = sizes.at("order").value("workload", Json()),
         .reason = std::move(reason)});
    const bool is_last =
        i + 1 == cases.size() || !why_too_large(cases[i + 1], false).empty();
    if (is_tried) try_case(problem, sizes, options_.times && is_last, grade);
    nursery_.end_descendants();
  }
  grade.standing = standing_of(grade.cases);
  grade.seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
          .count();
  return grade;
}

}  // namespace optape
