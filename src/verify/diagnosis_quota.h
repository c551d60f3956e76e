#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "core/result.h"

// Finding the worst element of a failure, and trying each numerics setting on
// it, costs many times a pass. One bug may fail a million calls, so only the
// first few of each operator and source line are diagnosed.

namespace optape {

// Thread-safe. Calls are judged out of order, so it may admit a few too many.
class DiagnosisQuota {
 public:
  // Whether the call would be among the first few of its group, if it failed.
  bool admits(const Call& call) const;
  void count_failure(const Call& call);

 private:
  using Group = std::tuple<std::string, std::string, int64_t>;

  mutable std::mutex mutex_;
  std::map<Group, std::set<int64_t>, std::less<>> first_positions_;
};

// Whether the oracle found elements outside their budget, and nothing else.
bool is_diagnosable(const Judgement& judgement);

// Leaves the verdict, and a reason that says how to get the rest.
void drop_diagnosis(Judgement& judgement);

// With all calls in order: drops every diagnosis past the first few of a group,
// so that results depend neither on threads nor on shards.
void keep_first_diagnoses(std::vector<CallResult>& calls);

}  // namespace optape
