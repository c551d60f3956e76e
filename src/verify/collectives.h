#pragma once

#include <map>
#include <mutex>

#include "sources/source.h"

namespace optape {

// Judges what a rank received from a collective by what all ranks sent to it.
// docs/tape-format.md lists the arguments that such a call has. Thread-safe.
class Collectives {
 public:
  explicit Collectives(const Source& source) : source_(source) {}

  // Nothing for any other call, or one that was recorded without data.
  std::optional<Judgement> judge(const Call& recorded) const;

 private:
  // The same collective on each member of its group, in the group's order.
  // Throws Unsupported if one is not on record.
  std::vector<Call> peers_of(const Call& call) const;

  const Source& source_;
  mutable std::once_flag is_indexed_;
  // By group and turn, and then by rank.
  mutable std::map<std::string, std::map<int64_t, Shape>> indices_;
};

}  // namespace optape
