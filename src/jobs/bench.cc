#include "jobs/bench.h"

#include <algorithm>
#include <map>

#include "bindings/aten/aten.h"
#include "core/error.h"
#include "engines/jit/cache.h"
#include "engines/worker/renewal.h"
#include "jobs/baseline.h"
#include "jobs/replay.h"
#include "jobs/sampling.h"
#include "jobs/sharding.h"
#include "kernels/ceilings.h"
#include "kernels/parallel.h"
#include "tape/layout.h"

namespace optape {
namespace {

struct Group {
  Call call;
  std::string key;
  int64_t position = 0;
  int64_t size = 0;
};

// All of a call but the elements of its tensors.
std::string key_for(const Call& call) {
  Words words = call.numerics.names();
  words.push_back(call.op);
  if (call.plan) words.push_back(call.plan->function);
  for (const Argument& argument : call.arguments) {
    for (const Argument& leaf : leaves_of(argument)) {
      const auto* number = leaf.value.get_if<double>();
      append(words, {leaf.name, number != nullptr ? fmt::format("{:a}", *number)
                                                  : to_string(leaf.value)});
      if (const auto* tensor = leaf.value.get_if<TensorValue>())
        append(words,
               {to_string(tensor->strides), to_string(tensor->data_shape())});
    }
  }
  for_each_outcome_tensor(call.outcome, [&](const TensorValue& tensor) {
    words.emplace_back(name_of(tensor.dtype));
  });
  return key_of(words);
}

std::vector<Group> group_calls(const Source& source,
                               const CallSelection& selection,
                               int64_t& skipped) {
  std::vector<Group> groups;
  std::map<std::string, size_t> places;
  selection.for_each(source, [&](Call& call) {
    if (is_skipped(call)) {
      ++skipped;
      return;
    }
    // Damage is not to hide behind a whole call.
    const std::string key = key_for(call);
    const auto [place, is_new] = places.try_emplace(
        call.state == CallState::kDamaged ? call.id : key, groups.size());
    if (is_new) groups.push_back({std::move(call), key, std::ssize(groups)});
    ++groups[place->second].size;
  });
  return groups;
}

double operations_of(const Call& call, const Bindings& bindings) {
  double operations = 0;
  try {
    bindings.lower(call, {.mode = Evaluator::Mode::kFast,
                          .numerics = {},
                          .operations = &operations});
  } catch (const Error&) {
    return 0;
  }
  return operations;
}

// Each element that the call reads or writes, once.
double traffic_of(const Call& call, const Outcome& outcome) {
  int64_t bytes = 0;
  const auto add = [&](const TensorValue& tensor) {
    if (tensor.absent.empty())
      bytes += StoredLayout(tensor).element_count() * size_of(tensor.dtype);
  };
  for_each_tensor(call.arguments, add);
  const Arguments outputs = outcome.outputs();
  for_each_tensor(outputs, add);
  return static_cast<double>(bytes);
}

// One call on one engine.
struct TimedRun {
  Engine* engine;
  Sampler sampler;
  CallResult result;
  Execution last = {};
  bool is_running = true;
  bool renews_inputs = true;
  int rounds = 0;

  // A kernel that keeps its first result must not get that from the very inputs
  // which end every round, as they do where the reference is a stored one.
  void run_first(Verifier& verifier, const Call& call) {
    const std::optional<Judgement> obstacle = try_to_run(
        *engine, call, {call.has_reference_for_these_values() ? 1 : 0}, last);
    is_running = !obstacle;
    conclude(obstacle ? *obstacle : verifier.judge_execution(call, last));
  }

  void run_round(Verifier& verifier, const Call& call, Generator& random) {
    // Renewing the inputs is not timed, but it has to be waited for.
    constexpr double kMostRenewedBytes = 1 << 30;
    Repeats repeats = sampler.next();
    repeats.count = static_cast<int64_t>(
        std::min(static_cast<double>(repeats.count),
                 3 + kMostRenewedBytes / (1 + traffic_of(call, {}))));
    repeats.renews_inputs = renews_inputs;
    const std::optional<Call> renewed =
        renews_inputs ? with_new_values(call, random) : std::nullopt;
    // Otherwise the last run has inputs that the kernel has seen before, and
    // its time does not count.
    if (!renewed) ++repeats.count;
    const Call& tried = renewed ? *renewed : call;
    std::optional<Judgement> judgement =
        try_to_run(*engine, tried, repeats, last);
    const bool has_run = !judgement;
    Sampler updated = sampler;
    if (has_run) {
      if (!renewed) last.samples.pop_back();
      updated.add(last.samples);
      // The oracle may take far longer than the kernel, so of many rounds it
      // sees the first few after the warm-up, and the last.
      if ((rounds >= 1 && rounds <= 3) || updated.next().count == 0)
        judgement = verifier.judge_execution(tried, last);
    }
    if (judgement && renews_inputs && may_need_its_inputs(call, *judgement))
      return stop_renewing(verifier, call, *judgement);
    ++rounds;
    sampler = std::move(updated);
    is_running = has_run;
    if (!judgement) return;
    if (renewed && judgement->verdict > Verdict::kUnchecked)
      judgement->add_note(
          "this was a timed run, with new values at the same addresses");
    conclude(*judgement);
  }

 private:
  // New values can break what an operator requires of its inputs, such as a
  // positive definite matrix. The oracle's operators require nothing like that.
  bool may_need_its_inputs(const Call& call, const Judgement& judgement) const {
    if (judgement.verdict == Verdict::kError)
      return is_aten(call.op) || result.replayed->method != Method::kOracle;
    return is_aten(call.op) && judgement.method != Method::kOracle &&
           judgement.verdict > Verdict::kUnchecked;
  }

  // PyTorch's own operators keep no results, and can be timed as recorded. Any
  // other gets no time, and is at fault only if it fails on its own inputs too.
  void stop_renewing(Verifier& verifier, const Call& call,
                     const Judgement& refusal) {
    renews_inputs = false;
    if (is_aten(call.op)) {
      result.replayed->add_note(
          "it was timed on unchanged inputs, since new values do not suit it");
      return;
    }
    is_running = false;
    const std::optional<Judgement> obstacle =
        try_to_run(*engine, call, {1, false, false}, last);
    conclude(obstacle ? *obstacle : verifier.judge_execution(call, last));
    conclude(Judgement::without_method(
        Verdict::kUnchecked,
        "it refuses new values, without which its time could be a cache's: " +
            refusal.reason));
  }

  void conclude(const Judgement& judgement) {
    if (!result.replayed || judgement.verdict > result.replayed->verdict)
      result.replayed = judgement;
    is_running = is_running && result.replayed->verdict <= Verdict::kSuspect;
  }
};

std::vector<CallResult> time_group(
    Group group, const std::vector<std::unique_ptr<Engine>>& engines,
    Verifier& verifier, const BenchOptions& options) {
  Call& call = group.call;
  CallResult blank = CallResult::of(call);
  blank.position = group.position;
  blank.replayed = Verifier::prepare(call);
  std::vector<TimedRun> trials;
  for (size_t i = 0; i < engines.size(); ++i) {
    blank.group = {group.key, options.engines[i], group.size};
    TimedRun& trial =
        trials.emplace_back(TimedRun{engines[i].get(),
                                     {options.is_cold, options.max_seconds},
                                     blank,
                                     {},
                                     !blank.replayed});
    if (trial.is_running) trial.run_first(verifier, call);
  }
  Generator random{static_cast<uint64_t>(group.position) + 2};
  // The engines take turns, so that a busy moment falls on all alike.
  const auto wants_more = [](const TimedRun& trial) {
    return trial.is_running && trial.sampler.next().count > 0;
  };
  while (std::ranges::any_of(trials, wants_more)) {
    for (TimedRun& trial : trials) {
      if (wants_more(trial)) trial.run_round(verifier, call, random);
    }
  }
  const double operations = std::ranges::any_of(trials, &TimedRun::is_running)
                                ? operations_of(call, verifier.bindings())
                                : 0;
  std::vector<CallResult> results;
  for (TimedRun& trial : trials) {
    const Sampler& sampler = trial.sampler;
    if (trial.is_running) {
      // A call from the command line learns the shape of its result here.
      if (call.state == CallState::kNotRun) {
        call.outcome = trial.last.outcome;
        trial.result.signature = call.signature();
      }
      trial.result.timing = {
          sampler.median(), sampler.spread(),
          sampler.count(),  sampler.is_stable(),
          operations,       traffic_of(call, trial.last.outcome)};
      trial.result.timing->min_ns = sampler.min();
    }
    results.push_back(std::move(trial.result));
  }
  return results;
}

double total_time(const CallResult& call) {
  return call.timing
             ? call.timing->median_ns * static_cast<double>(call.group->size)
             : 0;
}

// Equal calls are timed once, and so are in one shard.
Shard keep_shard(const std::string& text, std::vector<Group>& groups) {
  Shard shard = parse_shard(text);
  ShardPlan plan;
  for (const Group& group : groups) plan.add(group.call);
  const std::vector<bool> is_own = plan.deal(shard);
  std::erase_if(groups,
                [&](const Group& group) { return !is_own[group.position]; });
  return shard;
}

}  // namespace

void set_shares(std::vector<CallResult>& calls) {
  std::map<std::string, double> totals;
  for (const CallResult& call : calls) {
    if (call.timing) totals[call.group->engine] += total_time(call);
  }
  for (CallResult& call : calls) {
    if (call.timing)
      call.timing->share = total_time(call) / totals[call.group->engine];
  }
}

void rank_by_share(std::vector<CallResult>& calls) {
  std::map<std::string, double> largest;
  for (const CallResult& call : calls)
    largest[call.id] =
        std::max(largest[call.id], call.timing ? call.timing->share : 0);
  std::ranges::stable_sort(calls, std::greater(), [&](const CallResult& call) {
    return largest[call.id];
  });
}

Results bench(const Source& source, const CallSelection& selection,
              const JudgingOptions& judging, const BenchOptions& options,
              const Progress& progress) {
  std::optional<Baseline> baseline;
  if (!options.baseline.empty()) baseline.emplace(options.baseline);
  Verifier verifier(judging);
  std::vector<std::unique_ptr<Engine>> engines;
  engines.reserve(options.engines.size());
  for (const std::string& name : options.engines)
    engines.push_back(make_engine(name, verifier.engine_context()));

  Results results;
  results.engine = join(options.engines, ", ");
  results.sampling = {thread_count(), options.is_cold};
  std::vector<Group> groups = group_calls(
      source, {selection.operators, selection.ids, ""}, results.skipped);
  if (!selection.shard.empty())
    results.shard = keep_shard(selection.shard, groups);
  if (results.shard && results.shard->index > 0) results.skipped = 0;
  for (int64_t i = 0; i < std::ssize(groups); ++i) {
    if (progress) progress(i, std::ssize(groups));
    std::ranges::move(
        time_group(std::move(groups[i]), engines, verifier, options),
        std::back_inserter(results.calls));
  }
  set_shares(results.calls);
  rank_by_share(results.calls);
  results.notices = source.notices();
  judging.annotate(results);
  if (baseline) baseline->compare(results);
  if (options.measures_ceilings)
    results.sampling->ceilings = measure_ceilings();
  return results;
}

}  // namespace optape
