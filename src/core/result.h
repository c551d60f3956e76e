#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/call.h"
#include "core/work.h"

namespace optape {

// From best to worst.
enum class Verdict : uint8_t {
  kPass,
  kUnchecked,
  kSuspect,
  kIncomplete,
  kError,
  kFail,
};
inline constexpr std::array<Verdict, 6> kVerdicts = {
    Verdict::kPass,      Verdict::kFail,       Verdict::kSuspect,
    Verdict::kUnchecked, Verdict::kIncomplete, Verdict::kError};

enum class Method : uint8_t {
  kNone,
  kOracle,    // Core ops, with their formulas.
  kFallback,  // A run of PyTorch's kernel or of the user's code.
  kExact,
  kTolerance,
  kGraph,  // A graph, with simulated rounding.
};

std::string_view name_of(Verdict verdict);
std::string_view name_of(Method method);

// Error over budget, with the last axis across and all others down. Each cell
// holds the worst of the elements that it covers.
struct HeatMap {
  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> ratios;
};

// The elements of one output that lie outside their budget.
struct Mismatch {
  std::string output;
  Shape shape;
  int64_t outside = 0;
  Shape first;  // The corners of the box that holds them all.
  Shape last;

  Shape index;  // The worst of them.
  double actual = 0;
  double expected = 0;
  // Also as text, because a double cannot hold every 64-bit integer.
  std::string actual_text;
  std::string expected_text;
  double budget = 0;
  double ratio = 0;  // Error beyond output rounding, over the budget.

  HeatMap heat_map;
};

// So many failures of one operator at one source line are explained in full.
inline constexpr size_t kDiagnosedPerGroup = 5;

struct Judgement {
  Verdict verdict = Verdict::kUnchecked;
  Method method = Method::kNone;
  std::string reason;
  int64_t undecided = 0;  // Elements for which no value can be ruled out.
  std::optional<Mismatch> mismatch;
  // Whether a failure also breaks the classical worst-case bound.
  std::optional<bool> exceeds_hard_bound;
  std::vector<std::string> explained_by;  // Settings under which it passes.

  std::vector<std::string> faults;   // What the kernel did that none may.
  std::optional<double> operations;  // As the oracle counted them.

  // Any fault is a failure, whatever the values are.
  void add_faults(const std::vector<std::string>& found);
  // Adds to the reason, even of a pass.
  void add_note(const std::string& note);

  static Judgement without_method(Verdict verdict, std::string reason);
  bool checked() const;
};

enum class Change : uint8_t { kFaster, kWithinNoise, kSlower };

std::string_view name_of(Change change);

struct Timing {
  double median_ns = 0;
  double spread = 0;  // Between the quartiles, over the median.
  int64_t samples = 0;
  bool is_stable = false;
  double operations = 0;  // 0 where they are not known.
  double bytes = 0;
  double share = 0;  // Of the time that the engine takes for all timed calls.
  std::optional<Change> change = std::nullopt;
  double baseline_ns = 0;
  double min_ns = 0;
};

// The equal calls that one was run for, and on what.
struct CallGroup {
  std::string key;  // The same in every source.
  std::string engine;
  int64_t size = 1;
};

struct Ceilings {
  double gflops;  // In f32.
  double gbps;    // Reading memory.
};

// How calls were timed.
struct Sampling {
  int64_t threads = 0;
  bool is_cold = false;
  std::optional<Ceilings> ceilings = std::nullopt;
};

// How an output came to hold NaN or an infinity.
struct NonFinite {
  enum class Cause : uint8_t {
    kPassedOn,  // An input held one.
    kInput,     // The same, and no earlier call explains that input.
    kBug,
    kOverflow,
    kDomain,
    kUnknown,    // The call made it, and has no reference.
    kDiscarded,  // It made an infinity, which a later call threw away.
  };

  Cause cause = Cause::kUnknown;
  bool is_nan = false;
  std::string output;
  Shape index;  // Of the first.
  int64_t count = 0;

  // Whether the call is one to look at.
  bool is_origin() const {
    return cause != Cause::kPassedOn && cause != Cause::kDiscarded;
  }
};

std::string_view name_of(NonFinite::Cause cause);

struct CallResult {
  int64_t position = 0;  // In its source.
  std::string id;
  std::string op;
  std::string signature;
  Origin origin;
  int64_t duration_ns = 0;
  double work = 0;  // 0 where the call shows no tensor.
  Numerics numerics;
  std::vector<std::string> assumptions;
  std::string compile_id;  // Of a compiled region.
  std::string probe;       // Of `optape test`, as --probe takes it.
  std::optional<Judgement> recorded;
  std::optional<Judgement> replayed;
  // `replayed` only says whether the new output is the recorded one.
  bool is_comparison = false;
  std::optional<CallGroup> group;  // After `bench`.
  std::optional<Timing> timing;    // Never for a wrong output.
  std::optional<NonFinite> non_finite;
  // After `replay --repeat`: how often it ran, and how many results it gave.
  int64_t runs = 0;
  int64_t distinct_results = 0;

  static CallResult of(const Call& call);
  // Sets `work` again, now that a judgement may have the oracle's count.
  void weigh(const Call& call);
  // The judgement that decides the call's verdict: the worse of the two.
  const Judgement& judgement() const;
  // After a replay: "recorded", "replayed" or "both" where an output failed.
  std::string_view wrong_side() const;
};

// Something to know about a source as a whole.
struct Notice {
  bool is_failure = false;
  std::string text;
  bool is_excuse = false;  // It says why none of the calls is to be run here.
};

// The part of a job that one process does.
struct Shard {
  int64_t index = 0;
  int64_t count = 1;
  std::string plan = {};  // Equal for the shards of one job.
};

struct Results {
  std::string source;
  std::string engine;  // Empty unless the calls were run again.
  // The flags that shaped the verdicts, which a rerun has to repeat.
  std::vector<std::string> judging_flags;
  // The words after `optape` that run the source again, if any can.
  std::vector<std::string> rerun;
  std::optional<Sampling> sampling;
  std::optional<Shard> shard;
  std::vector<CallResult> calls;
  int64_t skipped = 0;
  Dropped dropped;
  // Of a database: the share of its profiled time that the checked rows took.
  std::optional<double> time_coverage;
  // Calls that were loaded or run, as was asked, with no wish for a verdict.
  int64_t carried_out = 0;
  std::vector<Notice> notices;

  int64_t count(Verdict verdict) const;
  int64_t total() const;  // Of computing calls, dropped ones included.
  int64_t checked() const;
  // The share that was checked: of the computing calls, and of their work.
  double coverage() const;
  double work_coverage() const;
  bool is_excused() const;
  // Operators by their number of unchecked calls, commonest first.
  std::vector<std::pair<std::string, int64_t>> unchecked_operators() const;
};

// To a tenth of a percent, and never up, so that 100% means all.
double percent_rounded_down(double share);

// What counts against a job, beyond fail, incomplete and error.
struct Gate {
  bool fail_on_suspect = false;
  bool fail_on_unchecked = false;
  bool fail_on_nan = false;
  bool fail_on_infinity = false;
  bool fail_on_varying = false;
  double min_coverage = 0;

  bool rejects(Verdict verdict) const;
  bool rejects(const CallResult& call) const;
  // Adds a failure notice for too little coverage.
  void note_coverage(Results& results) const;
  bool accepts(const Results& results) const;
};

}  // namespace optape
