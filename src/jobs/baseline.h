#pragma once

#include <string>
#include <vector>

#include "core/file.h"
#include "core/result.h"

namespace optape {

// Ends a notice that fails a whole job, but not one shard of it.
inline constexpr std::string_view kNoBaselineMatch =
    " has the time of none of these calls";

// The times of an earlier `optape bench --json`.
class Baseline {
 public:
  explicit Baseline(const Path& file);

  // Adds the change of each timing that it has a counterpart of.
  void compare(Results& results) const;

 private:
  struct Entry {
    std::string key;
    std::string engine;
    double median_ns;
    double spread;
  };

  const Entry* find(const CallResult& call) const;

  Path file_;
  std::vector<Entry> entries_;
  Sampling sampling_;
  bool has_one_engine_ = true;
};

}  // namespace optape
