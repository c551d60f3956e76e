#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "core/result.h"
#include "core/text.h"
#include "tools/compile_trace/log/compile_id.h"

// What a torch.compile log says, without its payloads.

namespace optape {

struct Frame {
  std::string file;
  int64_t line = 0;
  std::string function = {};
  std::string code = {};
};
using Stack = std::vector<Frame>;  // Outermost first.

enum class Loss : uint8_t {
  kBadPrefix,
  kBadEnvelope,
  kWrongMd5,
  kBadPayload,
  kBadEncoding,
  kOtherRank
};
inline constexpr std::array<const char*, 6> kLossNames = {
    "bad_prefix",  "bad_envelope", "wrong_md5",
    "bad_payload", "bad_encoding", "other_rank"};

// Records that could not be used, or not whole. Each counts once.
struct Losses {
  std::array<int64_t, kLossNames.size()> counts = {};
  int64_t first_line = 0;
  int64_t last_line = 0;
  bool is_truncated = false;

  void add(Loss loss, int64_t line);
  int64_t total() const;
  // Empty if nothing was lost.
  std::string sentence() const;
};

struct CacheCounts {
  int64_t hits = 0;
  int64_t misses = 0;
  int64_t bypasses = 0;

  // By the name of an artifact. Returns tlparse's mark for it, or "".
  std::string count(std::string_view name);
  // "miss", "hit" or "bypass", the first that there is any of; or "".
  std::string result() const;
  CacheCounts& operator+=(const CacheCounts& other);
};

enum class Phase : uint8_t {
  kDynamo,
  kBackend,
  kInductor,
  kKernels,
  kAutotuning,
  kGuards
};
inline constexpr std::array<const char*, 6> kPhaseNames = {
    "Dynamo",        "AOTAutograd", "Inductor",
    "Kernel builds", "Autotuning",  "Guards"};

struct Stretch {
  Phase phase;
  double seconds;
};

// The runs of a compile id that are on a tape. Only Inductor's graphs are
// recorded as such, so a count of 0 means that nothing is known.
struct Runs {
  int64_t count = 0;
  double seconds = 0;
  std::optional<Verdict> verdict;  // The worst.
  std::string call;                // The first that has it.
};

// One compile id, with all its attempts, forward and backward.
struct Compile {
  CompileId id;
  Frame function;
  // The `torch.compile(...)` behind it. Only logs of `optape run` have that.
  Frame compiled_at;
  bool has_metrics = false;
  bool has_failed = false;
  int64_t restarts = 0;
  double seconds = 0;
  int64_t ops = 0;
  int64_t nodes = 0;
  int64_t guards = 0;
  CacheCounts cache;
  std::vector<Stretch> timeline;
  Runs runs;

  // "unfinished", "failed", "empty", "restarted" or "ok".
  std::string_view status() const;
};

struct Finding {
  // graph_break, recompile, restart, failure or export.
  std::string kind;
  std::string reason;
  std::string detail = {};
  Frame place = {};
  Words compile_ids = {};
  double seconds = 0;  // Of compile time.
  int64_t count = 1;
  Words logs = {};  // The folders of those that have it, if there are several.
  std::string page = {};
};

struct EstimatedOp {
  std::string name;
  double nanoseconds;
};

// What ranks are compared by, for one graph.
struct GraphFacts {
  CompileId id;
  std::optional<Words> schedule;
  std::optional<std::vector<EstimatedOp>> estimates;
  size_t tensor_metadata = 0;  // A hash.
  std::map<std::string, int64_t> collectives_in_code;
};

// vLLM cuts a model's graph into pieces, and compiles each for several ranges
// of token counts.
struct CompileRange {
  struct Piece {
    std::string name;
    double seconds = 0;
    CacheCounts cache = {};
  };

  int64_t first = 0;
  int64_t last = 0;
  bool is_captured = false;  // In a CUDA graph.
  std::vector<Piece> pieces = {};

  // "size 8" or "sizes 1 to 8"
  std::string label() const;
  double seconds() const;
};

struct Trace {
  std::string source;
  std::string folder;  // Of its pages within the report; empty for the top.
  std::optional<int64_t> rank;
  std::set<int64_t> processes;
  std::string torch_version;
  int64_t records = 0;
  Losses losses;
  std::map<std::string, int64_t> unknown_kinds;

  std::vector<Compile> compiles;
  std::vector<Finding> findings;  // Failures first, then by their cost.
  CacheCounts cache;

  std::string vllm_config;  // As JSON, or empty.
  std::vector<CompileRange> compile_ranges;

  std::string cache_marks;
  std::vector<GraphFacts> graphs;
  std::optional<Words> execution_order;

  double seconds() const;
  // Takes the runs of its compile ids from the calls of its processes.
  void add_runs(const Results& results);
};

// Adds up equal findings, and ranks them.
void merge_and_rank(std::vector<Finding>& findings);

}  // namespace optape
