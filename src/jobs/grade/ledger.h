#pragma once

#include "jobs/grade/problem.h"

namespace optape {

// The grades of a batch, a file for each, so that a batch that was killed can
// go on, and shards can share a folder.
class Ledger {
 public:
  // Grades that were made under other `settings` do not count.
  Ledger(Path folder, std::string settings)
      : folder_(std::move(folder)), settings_(std::move(settings)) {}

  // Null if the candidate, its task or the settings have changed since.
  Json find(const Problem& problem) const;
  void add(const Problem& problem, Json grade) const;

 private:
  std::string key_of(const Problem& problem) const;
  Path path_of(const Problem& problem) const;

  Path folder_;
  std::string settings_;
};

}  // namespace optape
