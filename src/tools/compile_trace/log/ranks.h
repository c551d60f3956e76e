#pragma once

#include "tools/compile_trace/log/trace.h"

// Compares the logs of several ranks.

namespace optape {

using Ranks = std::vector<int64_t>;

// The ranks in groups that agree on one topic.
struct Agreement {
  std::string key;
  std::string topic;
  std::vector<Ranks> groups;

  bool diverges() const { return groups.size() > 1; }
};

struct RuntimeGap {
  std::string graph;
  int64_t fastest_rank = 0;
  int64_t slowest_rank = 0;
  double fastest_ms = 0;
  double slowest_ms = 0;
};

struct RankComparison {
  std::vector<Agreement> agreements;  // On the topics that the logs cover.
  std::vector<RuntimeGap> gaps;
  bool withholds_gaps = false;  // The ranks have different numbers of graphs.
};

// Each trace has a rank of its own.
RankComparison compare_ranks(const std::vector<const Trace*>& traces);

// How far a graph's generated code departs from its schedule.
struct Parity {
  int64_t offset = 0;
  int64_t missing_waits = 0;
};
Parity parity_of(const GraphFacts& graph);

// The calls of each collective, and of "wait_tensor", outside comments.
std::map<std::string, int64_t> collectives_in_code(std::string_view code);

}  // namespace optape
