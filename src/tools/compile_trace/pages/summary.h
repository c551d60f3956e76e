#pragma once

#include "tools/compile_trace/log/ranks.h"

// The findings of logs as sentences and as JSON.

namespace optape {

// One log, or several taken together.
struct TraceSummary {
  explicit TraceSummary(std::vector<const Trace*> all);

  int64_t count(std::string_view kind) const;
  // "2 graph breaks and 1 recompile in 3.2 s of compiling"
  std::string headline() const;
  std::string text() const;
  // docs/compile.md lists the keys.
  std::string json() const;

  std::vector<const Trace*> traces;
  std::vector<Finding> findings;
  CacheCounts cache;
  double seconds = 0;
  int64_t compiles = 0;
  std::vector<Notice> notices;
  RankComparison ranks;
  bool is_export = false;
};

// "840 µs", "12 ms", "3.2 s"
std::string duration_text(double seconds);
// "Compile ids diverge across ranks: [0, 2] [1]"
std::string agreement_text(const Agreement& agreement);
// "graph break"
std::string kind_text(const Finding& finding);

}  // namespace optape
