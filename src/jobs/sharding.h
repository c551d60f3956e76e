#pragma once

#include <map>

#include "core/result.h"

namespace optape {

// Throws UsageError unless the text is I/N.
Shard parse_shard(const std::string& text);

// Deals the items of a job out so that each shard gets a like share of the
// cost. It is the same on every machine.
class ShardPlan {
 public:
  // Items of one `group`, unless that is empty, stay together. `identity` tells
  // this job from another.
  void add(double cost, const std::string& group, std::string_view identity);
  void add(const Call& call);

  // Whether each item is in the shard, whose `plan` this sets.
  std::vector<bool> deal(Shard& shard) const;

 private:
  std::vector<double> costs_;   // By group.
  std::vector<size_t> groups_;  // By item.
  std::map<std::string, size_t> named_;
  uint64_t identity_ = 0;
};

// The results of one job from those of all its shards, each named by its file.
// Throws Error if one is missing, repeated or of another job.
Results merge_shards(std::vector<std::pair<std::string, Results>> shards);

}  // namespace optape
