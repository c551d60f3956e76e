#include "tools/perfdb/replay.h"
#include "formats/pack.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "bindings/attributes.h"
#include "engines/jit/cache.h"
#include "generate/operand_reader.h"
#include "jobs/bench.h"
#include "jobs/replay.h"
#include "jobs/sampling.h"
#include "jobs/sharding.h"
#include "kernels/parallel.h"
#include "oracle/rules.h"
#include "tools/perfdb/database.h"
#include "tools/perfdb/folders.h"
#include "tools/perfdb/profiled_time.h"
#include "tools/perfdb/write_back.h"

namespace optape {
namespace {

struct Trial {
  CallResult result;
  Samples samples = {};
  std::string form =
      {};  // How the kernel was called, where its row does not say.
};

// What a type's closing lines count.
struct Tally {
  int64_t files = 0;
  int64_t runs = 0;
  int64_t complete = 0;
  Words invalid;
  Words not_run;
};

// A row does not say how the ring kernel was called, and the device refuses
// some ways. These are msmodeling's, in its order.
std::vector<Arguments> variants_of(const Call& call,
                                   const std::string& engine) {
  std::vector<Arguments> variants = {{}};
  if (!engine.starts_with("torch:npu") ||
      find_argument(call.arguments, "pre_out") == nullptr)
    return variants;
  for (const Argument& change : Arguments{
           {"pieces", {true}}, {"in_place", {false}}, {"causal", {true}}}) {
    for (Arguments variant : std::vector(variants)) {
      variant.push_back(change);
      variants.push_back(std::move(variant));
    }
  }
  return variants;
}

// The three settings that msmodeling prints for the ring kernel.
std::string ring_form(const Call& call) {
  const Value* lengths = find_argument(call.arguments, "seqlen");
  if (lengths == nullptr) return "";
  return fmt::format(
      " mask_type={} calc_type=calc_type_{} seqlen={}",
      to_string(*find_argument(call.arguments, "causal")) == "True"
          ? "mask_type_triu"
          : "no_mask",
      find_argument(call.arguments, "pre_out") != nullptr ? "default"
                                                          : "first_ring",
      to_string(*lengths));
}

class Replayer {
 public:
  Replayer(const DatabaseReplay& options, const CallSelection& selection,
           const JudgingOptions& judging)
      : options_(options),
        selection_(selection),
        overrides_(parse_attributes(options.assumptions)),
        verifier_(judging),
        engine_(options.measured != nullptr
                    ? nullptr
                    : make_engine(options.engine, verifier_.engine_context())) {
    if (options.measured != nullptr) {
      host_ += " and others";
      for (const CallResult& call : options.measured->calls)
        measured_[call.id] = &call;
    }
    results.engine = options.engine;
    results.sampling = {thread_count()};
    if (options.target.empty()) return;
    writer_.emplace(
        options.database, options.target,
        fmt::format("{} {} {} {} {}", options.engine, host_, options.repeats,
                    thread_count(), join(options.assumptions, " ")));
    writer_->keeps_complete_rows = options.takes_only_missing;
  }

  // Equal rows are run once, and so are in one shard.
  void plan_shard(const std::vector<Path>& files) {
    constexpr double kPerRow = 1e6;
    ShardPlan plan;
    for (const Path& file : files) {
      std::optional<Table> table;
      try {
        table.emplace(file);
      } catch (const Error&) {
        continue;  // Its replay says why.
      }
      std::set<std::string> keys;
      for (int64_t row = 0; row < table->size(); ++row) {
        const std::string id = row_id(options_.database, *table, row);
        if (!selection_.has(id, "ascend." + table->type())) continue;
        double cost = 1;
        if ((!options_.takes_only_missing || table->is_missing(row)) &&
            keys.insert(table->key(row)).second) {
          const RebuiltRow rebuilt = rebuild_row(*table, row, overrides_);
          if (exceeded_limit(rebuilt).empty())
            cost = kPerRow + rebuilt.operations / 10 + rebuilt.bytes;
        }
        plan.add(cost, file.string() + table->key(row), id + table->key(row));
      }
    }
    is_own_ = plan.deal(results.shard.emplace(parse_shard(selection_.shard)));
    results.notices.push_back({false, measured_on(options_.engine)});
  }

  void replay_type(const std::string& type, const std::vector<Path>& files) {
    Tally tally;
    for (const Path& file : files) {
      std::optional<Table> table;
      try {
        table.emplace(file);
        if (writer_) writer_->open(*table);
      } catch (const Error& error) {
        results.notices.push_back({true, error.what()});
        is_stopped |= options_.fails_fast;
        continue;
      }
      if (!is_stopped) replay_table(*table, tally);
    }
    if (tally.files > 0) summarize(type, tally);
  }

  void finish() {
    if (writer_) writer_->finish();
    if (foreign_ > 0)
      results.notices.push_back(
          {false, fmt::format("{} in the copy kept the durations of the "
                              "original; their Replay Engine is empty",
                              counted(foreign_, "row"))});
    for (const Argument& given : overrides_) {
      if (!overridden_.contains(given.name))
        results.notices.push_back(
            {false, fmt::format("--assume {} changes nothing, for no row that "
                                "was run assumes it",
                                given.name)});
    }
    if (results.calls.empty() && results.skipped > 0)
      results.notices.push_back({false, "no row is missing", true});
    const bool is_whole = is_directory(options_.database) &&
                          options_.types.empty() &&
                          selection_.operators.empty() &&
                          selection_.ids.empty() && results.skipped == 0;
    // A shard's share would be lost when the shards are merged.
    if (all_us_ > 0 && !results.shard)
      results.time_coverage =
          checked_us_ / (all_us_ + (is_whole ? profile_.shapeless_us : 0));
    set_shares(results.calls);
  }

  Results results;
  bool is_stopped = false;

 private:
  void replay_table(const Table& table, Tally& tally) {
    ++tally.files;
    const int64_t complete_before = tally.complete;
    std::unordered_map<std::string, Trial> trials;  // Equal rows are run once.
    for (int64_t row = 0; row < table.size() && !is_stopped; ++row) {
      const std::string id = row_id(options_.database, table, row);
      if (!selection_.has(id, "ascend." + table.type())) continue;
      const int64_t position = index_++;
      if (results.shard && !is_own_.at(position)) continue;
      if (options_.takes_only_missing &&
          (!table.is_missing(row) ||
           (writer_ && writer_->was_measured(table.key(row)) &&
            !trials.contains(table.key(row))))) {
        ++tally.complete;
        ++results.skipped;
        continue;
      }
      const auto [trial, is_new] = trials.try_emplace(table.key(row));
      if (is_new) trial->second = measure(table, row, trial->first);
      CallResult& result = results.calls.emplace_back(trial->second.result);
      result.id = id;
      result.position = position;
      result.origin.site.line = table.line(row);
      result.duration_ns =
          std::llround(1e3 * std::min(table.known_duration_us(row), 1e12));
      count_time(table, row, result);
      report(table, row, trial->second, tally);
    }
    if (table.size() > 0 && tally.complete - complete_before == table.size())
      options_.print(fmt::format("[SKIP] {} has a duration in every row",
                                 table.csv().path().string()));
    if (writer_) foreign_ += writer_->commit(table);
  }

  void count_time(const Table& table, int64_t row, const CallResult& result) {
    if (is_communication(table.type())) return;
    const double time = table.known_duration_us(row) *
                        static_cast<double>(profile_.runs(
                            table.type(), table.descriptions(row)));
    all_us_ += time;
    if (result.judgement().checked()) checked_us_ += time;
  }

  Trial measure(const Table& table, int64_t row, const std::string& key) {
    RebuiltRow rebuilt = rebuild_row(table, row, overrides_);
    Trial trial{CallResult::of(rebuilt.call)};
    overridden_.insert(rebuilt.overridden.begin(), rebuilt.overridden.end());
    const std::optional<Measurement> resumed =
        writer_ ? writer_->resumed(table, key) : std::nullopt;
    if (options_.measured != nullptr) {
      const auto found = measured_.find(row_id(options_.database, table, row));
      if (found != measured_.end()) trial.result = *found->second;
      if (found == measured_.end())
        trial.result.replayed =
            Judgement::without_method(Verdict::kUnchecked, "no shard ran it");
    } else if (resumed) {
      trial.result.replayed = Judgement::without_method(
          Verdict::kPass, "it was checked and timed before an interruption");
      trial.result.replayed->method = Method::kOracle;
      trial.result.timing = {.median_ns = 1e3 * resumed->median_us,
                             .spread = resumed->spread,
                             .samples = options_.repeats,
                             .min_ns = 1e3 * resumed->min_us};
    } else if (std::string limit = exceeded_limit(rebuilt); !limit.empty()) {
      trial.result.replayed =
          Judgement::without_method(Verdict::kUnchecked, "not run: " + limit);
    } else {
      trial = run_variants(table, row, rebuilt.call);
    }
    trial.result.group = {key_of({table.type(), key}),
                          engine_for(rebuilt.call.op)};
    if (std::optional<Timing>& timing = trial.result.timing) {
      timing->operations = rebuilt.operations;
      timing->bytes = rebuilt.bytes;
      if (writer_)
        writer_->add(table, key,
                     {timing->min_ns / 1e3, timing->median_ns / 1e3,
                      timing->spread, engine_for(rebuilt.call.op), host_});
    }
    return trial;
  }

  std::string exceeded_limit(const RebuiltRow& rebuilt) const {
    if (rebuilt.call.role == Role::kOpaque ||
        rebuilt.call.state == CallState::kDamaged)
      return {};
    // The oracle holds outputs and intermediates in float64.
    const double most = options_.max_bytes > 0
                            ? options_.max_bytes
                            : static_cast<double>(sysconf(_SC_PHYS_PAGES) *
                                                  sysconf(_SC_PAGESIZE)) /
                                  6;
    if (rebuilt.bytes > most)
      return fmt::format("its tensors take {}, beyond --max-memory",
                         format_byte_size(static_cast<int64_t>(rebuilt.bytes)));
    if (options_.max_gflop > 0 && rebuilt.operations > 1e9 * options_.max_gflop)
      return fmt::format("it takes {:.3g} GFLOP, beyond --max-gflop",
                         rebuilt.operations / 1e9);
    return {};
  }

  Trial run_variants(const Table& table, int64_t row, const Call& usual) {
    const std::vector<Arguments> variants = variants_of(usual, options_.engine);
    Trial trial;
    for (size_t i = 0; i < variants.size(); ++i) {
      Arguments overrides = overrides_;
      overrides.insert(overrides.end(), variants[i].begin(), variants[i].end());
      trial = run(i == 0 ? usual : rebuild_row(table, row, overrides).call);
      if (trial.result.replayed->verdict == Verdict::kError) continue;
      if (variants.size() > 1)
        trial.result.assumptions.push_back(
            fmt::format("variant {} of {} is the first that the device ran",
                        i + 1, variants.size()));
      break;
    }
    return trial;
  }

  // The cpu engine has no kernel for a type that only the graph oracle knows.
  // Running the oracle's own formula would check nothing.
  std::string engine_for(const std::string& op) const {
    return options_.falls_back_on_torch && find_rule(op) != nullptr
               ? "torch"
               : options_.engine;
  }

  std::optional<Judgement> execute(const Call& call, Execution& execution) {
    if (engine_for(call.op) == options_.engine)
      return try_to_run(*engine_, call, {options_.repeats}, execution);
    try {
      return try_to_run(*make_engine("torch", verifier_.engine_context()), call,
                        {options_.repeats}, execution);
    } catch (const Unavailable& error) {
      return Judgement::without_method(
          Verdict::kUnchecked,
          fmt::format("only PyTorch can run it: {}", error.what()));
    }
  }

  // The output that is judged is that of the last timed run.
  Trial run(Call call) {
    Trial trial{CallResult::of(call), {}, ring_form(call)};
    std::optional<Judgement>& judgement = trial.result.replayed =
        Verifier::prepare(call);
    Execution execution;
    if (!judgement) judgement = execute(call, execution);
#ifdef __GLIBC__
    // The oracle's large buffers cannot reuse what the timed runs freed.
    malloc_trim(0);
#endif
    if (!judgement) judgement = verifier_.judge_execution(call, execution);
    if (judgement->verdict != Verdict::kPass) return trial;
    Sampler sampler(false, 0);
    sampler.add(execution.samples);  // The first round only warms it up.
    sampler.add(execution.samples);
    trial.result.timing = {.median_ns = sampler.median(),
                           .spread = sampler.spread(),
                           .samples = sampler.count(),
                           .is_stable = sampler.is_stable(),
                           .min_ns = sampler.min()};
    trial.samples = std::move(execution.samples);
    return trial;
  }

  void report(const Table& table, int64_t row, const Trial& trial,
              Tally& tally) {
    const Judgement& judgement = *trial.result.replayed;
    const std::string place =
        fmt::format("{}:{} shapes={}", table.csv().path().string(),
                    table.line(row), table.input_shapes(row));
    for (size_t i = 0; i < trial.samples.size(); ++i)
      options_.print(fmt::format("[OK] {}{} repeat={}/{} duration_us={:.3f}",
                                 place, trial.form, i + 1, trial.samples.size(),
                                 trial.samples[i] / 1e3));
    tally.runs += std::ssize(trial.samples);
    if (judgement.verdict == Verdict::kPass) return;
    const bool is_wrong = judgement.verdict > Verdict::kSuspect;
    const std::string line = fmt::format(
        "{} {}={}", place, is_wrong ? "error" : "reason", judgement.reason);
    options_.print((is_wrong ? "[FAIL] " : "[SKIP] ") + line);
    (is_wrong ? tally.invalid : tally.not_run).push_back(line);
    is_stopped = is_wrong && options_.fails_fast;
  }

  void summarize(const std::string& type, const Tally& tally) const {
    options_.print(
        fmt::format("Processed {} {} rows from {} csv file(s) under {}.",
                    tally.runs, type, tally.files, options_.database.string()));
    if (options_.takes_only_missing)
      options_.print(fmt::format("[SUMMARY] {}: skipped {} with a duration.",
                                 type, counted(tally.complete, "row")));
    options_.print(fmt::format(
        "[SUMMARY] {}: {} invalid or wrong, {} not run; no row was deleted.",
        type, counted(std::ssize(tally.invalid), "row"), tally.not_run.size()));
    for (const Words* lines : {&tally.invalid, &tally.not_run}) {
      for (const std::string& line : *lines)
        options_.print(fmt::format("[SUMMARY] op={} file={}", type, line));
    }
  }

  const DatabaseReplay& options_;
  const CallSelection& selection_;
  const Arguments overrides_;
  std::set<std::string> overridden_;
  std::string host_ = host_description();
  Verifier verifier_;
  std::unique_ptr<Engine> engine_;
  std::optional<WriteBack> writer_;
  std::unordered_map<std::string, const CallResult*> measured_;
  std::vector<bool> is_own_;
  int64_t index_ = 0;
  int64_t foreign_ = 0;
  const ProfiledTime profile_ = ProfiledTime::read(options_.database);
  double all_us_ = 0;
  double checked_us_ = 0;
};

std::map<std::string, std::vector<Path>> files_by_type(
    const DatabaseReplay& options) {
  std::map<std::string, std::vector<Path>> all;
  if (!exists(options.database))
    throw Error("{} does not exist", options.database.string());
  if (is_pack(options.database))
    throw Error("{} is a pack; take the database out of it with `tar xf`",
                options.database.string());
  for (const Path& file : table_files(options.database))
    all[file.stem()].push_back(file);
  if (all.empty())
    throw Error("there is no CSV file under {}", options.database.string());
  std::map<std::string, std::vector<Path>> chosen;
  for (std::string type : options.types) {
    for (const std::string_view tail : {".csv", ".py", "_run"}) {
      if (type.ends_with(tail)) type.resize(type.size() - tail.size());
    }
    if (!all.contains(type))
      throw Error("there is no {}.csv under {}", type,
                  options.database.string());
    chosen[type] = all[type];
  }
  return options.types.empty() ? all : chosen;
}

}  // namespace

Results replay_database(const DatabaseReplay& options,
                        const CallSelection& selection,
                        const JudgingOptions& judging) {
  const std::map<std::string, std::vector<Path>> types = files_by_type(options);
  Replayer replayer(options, selection, judging);
  std::vector<Path> all;
  for (const auto& [type, files] : types)
    all.insert(all.end(), files.begin(), files.end());
  if (!selection.shard.empty()) replayer.plan_shard(all);
  for (const auto& [type, files] : types) {
    if (!replayer.is_stopped) replayer.replay_type(type, files);
  }
  replayer.finish();
  judging.annotate(replayer.results);
  return std::move(replayer.results);
}

}  // namespace optape
