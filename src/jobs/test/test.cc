#include "jobs/test/test.h"

#include <algorithm>

#include "jobs/test/axes.h"
#include "jobs/test/findings.h"

namespace optape {
namespace {

std::unique_ptr<Subject> open_subject(const SubjectOptions& options) {
  if (options.call.empty()) return open_function_subject(options);
  return make_call_subject(load_call(*open_source(options.path), options.call),
                           options);
}

// What sets a probe apart from the base.
Probe differences_of(Probe probe, const Prober& prober) {
  const Probe base = prober.in_full({});
  std::erase_if(probe.features, [&](const auto& feature) {
    return base.at(feature.first) == feature.second;
  });
  return probe;
}

std::string kind_of(const Probe& differences) {
  std::set<std::string> kinds;
  for (const auto& [key, value] : differences.features) {
    if (key == Probe::kPass || key == "dtype") continue;
    kinds.insert(is_size_key(key) || key == "size" ? "shapes"
                 : key.ends_with(".layout")        ? "layouts"
                 : key.ends_with(".values") || key == "draw"
                     ? "values"
                     : "ways to call it");
  }
  return kinds.size() > 1 ? "combinations"
         : kinds.empty()  ? "shapes"
                          : *kinds.begin();
}

void require_known_keys(const Probe& probe, const Prober& prober,
                        const InputMaker& maker) {
  for (const auto& [key, value] : probe.features) {
    const auto [name, aspect] = split_key(key);
    const bool is_known =
        is_size_key(key)
            ? std::ranges::count(prober.axes, key, &Axis::key) > 0 &&
                  parse_integer(value) >= 0
        : name.empty()
            ? contains(
                  {Probe::kPass, "gradients", "call", "draw", "dtype", "size"},
                  key)
            : (maker.find(name) != nullptr || name == Probe::kUpstream) &&
                  contains({"layout", "values"}, aspect);
    if (!is_known)
      throw UsageError("--probe: this test cannot vary {}={}", key, value);
  }
}

void list_probes(const Prober& prober, const std::vector<Bug>& findings,
                 TestResults& test) {
  std::map<std::string, int64_t> tried;
  for (const ProbeResult& probe : prober.results()) {
    const Probe differences = differences_of(probe.probe, prober);
    if (probe.status == ProbeResult::Status::kJudged) {
      for (size_t i = 0; i < findings.size(); ++i) {
        if (findings[i].smallest == &probe)
          test.bugs[i].call = test.results.calls.size();
      }
      CallResult& call = test.results.calls.emplace_back(probe.result);
      call.position = std::ssize(test.results.calls) - 1;
      call.id = fmt::format("probe:{}", call.position);
      test.has_backward |= probe.probe.is_backward();
      ++tried[kind_of(differences)];
    } else if (!probe.why.empty()) {
      const auto like = std::ranges::find_if(
          test.omissions, [&](const TestResults::Omission& known) {
            return known.status == probe.status &&
                   without_numbers(known.why) == without_numbers(probe.why);
          });
      ++(like != test.omissions.end()
             ? *like
             : test.omissions.emplace_back(TestResults::Omission{
                   probe.status, probe.why, differences.text(), 0}))
            .count;
      ++test.results.skipped;
    }
  }
  for (const char* kind :
       {"shapes", "layouts", "values", "ways to call it", "combinations"}) {
    if (tried.contains(kind)) test.tried.emplace_back(kind, tried[kind]);
  }
}

std::vector<Bug> search_for_bugs(Prober& prober, const InputMaker& maker,
                                 Subject& subject,
                                 const SearchOptions& options) {
  choose_base(prober, maker, subject);
  search(prober, maker, subject, options);
  prober.extend_time();
  // In a batch, explaining a hang or a huge probe is not worth its time.
  const auto failure =
      std::ranges::find_if(prober.results(), &ProbeResult::has_failed);
  if (failure != prober.results().end() &&
      options.extent != SearchOptions::Extent::kWhole &&
      (failure->is_fatal() || options.extent == SearchOptions::Extent::kFew))
    return {{.smallest = &*failure, .trigger = "on this input"}};
  return find_bugs(prober, subject, maker);
}

Words notes_on(const Subject& subject, const Prober& prober,
               const InputMaker& maker, bool is_whole) {
  Words notes = subject.notes;
  if (prober.is_interpreted())
    notes.emplace_back(
        "Triton kernels ran in Triton's interpreter, on the CPU");
  if (!is_whole) return notes;
  if (subject.differentiable.empty() && maker.main_dtype() &&
      find_argument(subject.example.arguments, kMayWrite) != nullptr)
    notes.emplace_back(
        "no backward pass was tested, since no input requires a gradient");
  if (prober.axes.empty())
    notes.emplace_back(
        "no shape was varied, since the reference or the pins allow no other");
  return notes;
}

}  // namespace

TestResults test_kernel(const TestOptions& options) {
  for (const std::string& dtype : options.search.dtypes) {
    if (!is_float(find_dtype(dtype).value_or(DType::kBool)))
      throw UsageError("--dtypes {}: choose from f64, f32, f16 and bf16",
                       dtype);
  }
  const std::unique_ptr<Subject> subject = open_subject(options.subject);
  append(subject->pins, options.pins);
  const std::optional<Graph> graph =
      subject->graph_of(subject->with_reference(subject->example));
  const InputMaker maker(
      *subject,
      graph ? read_facts(*graph, subject->example.arguments) : ReferenceFacts(),
      options.search.seed);
  const SearchOptions::Extent extent = options.search.extent;
  Prober prober(*subject, maker,
                extent == SearchOptions::Extent::kFew
                    ? Axes()
                    : find_axes(*subject, maker),
                options.seconds);
  prober.ends_at_failure = extent != SearchOptions::Extent::kWhole;
  prober.on_progress = options.on_progress;
  std::vector<Bug> findings;
  Words variations;
  if (options.probe.empty()) {
    findings = search_for_bugs(prober, maker, *subject, options.search);
    if (findings.empty() && extent == SearchOptions::Extent::kWhole)
      variations = prober.variations();
  } else {
    const Probe probe = Probe::parse(options.probe);
    require_known_keys(probe, prober, maker);
    if (!prober.run(probe).has_failed() && probe.is_backward())
      prober.run(probe.forward());
    for (const ProbeResult& result : prober.results()) {
      if (result.has_failed())
        findings.push_back({.smallest = &result, .trigger = "on this probe"});
    }
  }

  if (options.at_end) options.at_end(*subject, prober, maker);
  TestResults test;
  Call example = subject->example;
  std::erase_if(example.arguments, is_context);
  example.outcome = {};
  test.example = (example.invocation ? example.function_name() : example.op) +
                 " " + example.signature();
  for (const Bug& finding : findings) {
    TestResults::Finding& bug = test.bugs.emplace_back(
        TestResults::Finding{finding.trigger, finding.probes, 0, {}});
    if (!options.keeps_calls) continue;
    // A crash or a hang has no outputs to keep, so it need not happen again.
    if (finding.smallest->is_fatal()) {
      bug.kept = prober.call_of(finding.smallest->probe);
      bug.kept.state = CallState::kUnfinished;
    } else {
      const auto [call, trial] = prober.try_again(finding.smallest->probe);
      bug.kept = as_tried(call, trial);
    }
  }
  list_probes(prober, findings, test);
  if (prober.has_stray_crash())
    test.results.notices.push_back(
        {true,
         "the kernel crashed on a probe that it survived in a new process; "
         "an earlier call has probably written out of bounds"});
  Words notes = notes_on(*subject, prober, maker,
                         extent == SearchOptions::Extent::kWhole);
  append(notes, variations);

  for (const std::string& note : notes)
    test.results.notices.push_back({false, note});
  return test;
}

}  // namespace optape
