#include "jobs/sharding.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <queue>

#include "core/non_finite.h"
#include "jobs/baseline.h"
#include "jobs/bench.h"
#include "tape/hash.h"
#include "verify/diagnosis_quota.h"

namespace optape {
namespace {

// In elements read. A product's arithmetic is far cheaper for each term.
double cost_of(const Call& call) {
  constexpr double kPerCall = 4000;
  constexpr double kOperationsPerElement = 100;
  if (is_skipped(call)) return 1;
  return kPerCall + static_cast<double>(element_total(call)) +
         work_of(call) / kOperationsPerElement;
}

using Named = std::pair<std::string, Results>;

void require_one_job(const std::vector<Named>& shards) {
  const auto& [first_name, first] = shards.front();
  for (const auto& [name, results] : shards) {
    if (!results.shard)
      throw Error("{} is the result of a whole job, and of no --shard", name);
    const char* difference =
        results.shard->count != first.shard->count ? "another number of shards"
        : results.shard->plan != first.shard->plan ? "other calls"
        : results.engine != first.engine ||
                results.sampling.has_value() != first.sampling.has_value()
            ? "another command or engine"
        : results.judging_flags != first.judging_flags ? "other flags"
                                                       : nullptr;
    if (difference != nullptr)
      throw Error("{} and {} are not of one job: it had {}", first_name, name,
                  difference);
  }
  std::map<int64_t, std::string> names;
  for (const auto& [name, results] : shards) {
    if (const auto [earlier, is_new] =
            names.try_emplace(results.shard->index, name);
        !is_new)
      throw Error("shard {}/{} is repeated: it is in {} and in {}",
                  earlier->first, first.shard->count, earlier->second, name);
  }
  Shape missing;
  for (int64_t i = 0; i < first.shard->count && missing.size() < 20; ++i) {
    if (!names.contains(i)) missing.push_back(i);
  }
  if (!missing.empty())
    throw Error("{} of {} shards {} missing: {}",
                first.shard->count - std::ssize(names), first.shard->count,
                missing.size() == 1 ? "is" : "are", fmt::join(missing, ", "));
}

// A problem of any shard is the job's. A note has to hold for all.
std::vector<Notice> merged_notices(const std::vector<Named>& shards) {
  std::vector<Notice> notices;
  for (const auto& [name, results] : shards) {
    for (const Notice& notice : results.notices) {
      const auto has = [&](const std::vector<Notice>& all) {
        return std::ranges::count(all, notice.text, &Notice::text) > 0;
      };
      if (!has(notices) &&
          (notice.is_failure ||
           std::ranges::all_of(shards, [&](const Named& other) {
             return has(other.second.notices) ||
                    (other.second.calls.empty() && !notice.is_excuse);
           })))
        notices.push_back(notice);
    }
  }
  for (Notice& notice : notices)
    notice.is_failure |= notice.text.ends_with(kNoBaselineMatch);
  return notices;
}

}  // namespace

Shard parse_shard(const std::string& text) {
  const Words parts = split(text, '/');
  Shard shard{parse_integer(parts.front()).value_or(-1),
              parse_integer(parts.back()).value_or(0)};
  if (parts.size() != 2 || shard.index < 0 || shard.index >= shard.count)
    throw UsageError("--shard {}: write I/N, with I from 0 to N - 1", text);
  return shard;
}

void ShardPlan::add(double cost, const std::string& group,
                    std::string_view identity) {
  const size_t number =
      group.empty() ? costs_.size()
                    : named_.try_emplace(group, costs_.size()).first->second;
  costs_.resize(std::max(costs_.size(), number + 1));
  costs_[number] += cost;
  groups_.push_back(number);
  identity_ = checksum(bytes_of(identity), identity_);
}

void ShardPlan::add(const Call& call) {
  std::string identity =
      call.id + call.op + call.signature() + call.origin.site.code;
  const auto add_digest = [&](const TensorValue& tensor) {
    identity += std::to_string(tensor.digest);
  };
  for_each_tensor(call.arguments, add_digest);
  for_each_outcome_tensor(call.outcome, add_digest);
  const int64_t receiver = call.invocation ? call.invocation->receiver : 0;
  add(cost_of(call),
      receiver == 0 ? "" : fmt::format("{} {}", call.origin.process, receiver),
      identity);
}

std::vector<bool> ShardPlan::deal(Shard& shard) const {
  shard.plan = fmt::format("{:016x}", identity_);
  std::vector<size_t> order(costs_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t group) { return costs_[group]; });
  // The costliest that is left goes to the shard that has least.
  using Load = std::pair<double, int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int64_t i = 0; i < std::min(shard.count, std::ssize(order)); ++i)
    loads.emplace(0, i);
  std::vector<bool> is_own(costs_.size());
  for (const size_t group : order) {
    const auto [load, index] = loads.top();
    loads.pop();
    loads.emplace(load + costs_[group], index);
    is_own[group] = index == shard.index;
  }
  std::vector<bool> items;
  items.reserve(groups_.size());
  for (const size_t group : groups_) items.push_back(is_own[group]);
  return items;
}

Results merge_shards(std::vector<Named> shards) {
  require_one_job(shards);
  std::ranges::sort(
      shards, {}, [](const Named& named) { return named.second.shard->index; });
  std::vector<Notice> notices = merged_notices(shards);
  Results whole = std::move(shards[0].second);
  whole.shard.reset();
  whole.notices = std::move(notices);
  for (auto& [name, results] : std::span(shards).subspan(1)) {
    std::ranges::move(results.calls, std::back_inserter(whole.calls));
    whole.skipped += results.skipped;
    whole.carried_out += results.carried_out;
  }
  std::ranges::stable_sort(whole.calls, {}, &CallResult::position);
  trace_non_finite(whole.calls);
  keep_first_diagnoses(whole.calls);
  if (whole.sampling) set_shares(whole.calls);
  if (whole.sampling && (whole.rerun.empty() || whole.rerun[0] != "perfdb"))
    rank_by_share(whole.calls);
  return whole;
}

}  // namespace optape
