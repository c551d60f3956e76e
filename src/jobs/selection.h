#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/result.h"
#include "sources/source.h"

namespace optape {

// The calls that a job works on: --op, --call and --shard.
struct CallSelection {
  std::vector<std::string> operators;
  std::vector<std::string> ids;
  std::string shard;

  // Throws UsageError for a malformed flag.
  void validate() const;

  // Apart from the shard.
  bool has(const std::string& id, const std::string& op) const;

  // Visits the selected calls in order. Throws UsageError.
  void for_each(const Source& source,
                const std::function<void(Call&)>& visit) const;
  // The same with each call's index. Returns the shard, if it is one.
  std::optional<Shard> for_each_placed(
      const Source& source,
      const std::function<void(int64_t, Call&)>& visit) const;
};

// It computes nothing, is not meant for this machine, or threw an exception
// that the program survived.
bool is_skipped(const Call& call);

// Calls in a batch run side by side, and a large call runs alone on all
// threads, so memory follows the largest call.
inline constexpr int64_t kElementsPerBatch = 1 << 23;
inline constexpr size_t kCallsPerBatch = 256;

// Of the tensors that are on record.
int64_t element_total(const Call& call);

// Told how many of the source's calls are behind the job, and how many it has.
using Progress = std::function<void(int64_t, int64_t)>;

// Gives each selected call that computes something to `examine`, several small
// ones at a time, and counts the others as skipped.
Results examine_calls(const Source& source, const CallSelection& selection,
                      const std::function<CallResult(Call&)>& examine,
                      const Progress& progress);

}  // namespace optape
