#include "jobs/selection.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

std::pair<int64_t, int64_t> parse_shard(const std::string& text) {
  if (text.empty()) return {0, 1};
  const std::vector<std::string> parts = split(text, '/');
  const int64_t index = parse_integer(parts.front()).value_or(-1);
  const int64_t count = parse_integer(parts.back()).value_or(0);
  if (parts.size() != 2 || index < 0 || index >= count) {
    throw UsageError("--shard {}: write I/N, with I from 0 to N - 1", text);
  }
  return {index, count};
}

}  // namespace

int64_t element_total(const Call& call) {
  int64_t total = 0;
  const auto add = [&](const TensorValue& tensor) {
    if (tensor.absent.empty()) total += element_count(tensor.data_shape());
  };
  for_each_tensor(call.arguments, add);
  for_each_outcome_tensor(call.outcome, add);
  return total;
}

bool is_skipped(const Call& call) {
  return call.state == CallState::kThrew || call.state == CallState::kExcused ||
         (!call.computes() && (call.state == CallState::kReturned ||
                               call.state == CallState::kAbandoned));
}

void CallSelection::validate() const { parse_shard(shard); }

bool CallSelection::has(int64_t index, const std::string& id,
                        const std::string& op) const {
  const auto [own_shard, shards] = parse_shard(shard);
  return index % shards == own_shard && (ids.empty() || contains(ids, id)) &&
         (operators.empty() ||
          std::ranges::any_of(operators, [&](const std::string& glob) {
            return operator_matches(glob, op);
          }));
}

void CallSelection::for_each(const Source& source,
                             const std::function<void(Call&)>& visit) const {
  const auto [own_shard, shards] = parse_shard(shard);
  const auto consider = [&, own_shard = own_shard, shards = shards](int64_t i) {
    if (i % shards != own_shard) return;
    Call call = source.call(i);
    const auto matches = [&](const std::string& glob) {
      return operator_matches(glob, call.op);
    };
    // A damaged call may have been any operator.
    if (operators.empty() || call.state == CallState::kDamaged ||
        std::ranges::any_of(operators, matches)) {
      visit(call);
    }
  };
  std::set<int64_t> named;
  for (const std::string& id : ids) {
    const std::optional<int64_t> index = source.find(id);
    if (!index) {
      throw UsageError("there is no call '{}'; `optape list` shows the ids",
                       id);
    }
    named.insert(*index);
  }
  std::ranges::for_each(named, consider);
  for (int64_t i = 0; ids.empty() && i < source.size(); ++i) consider(i);
}

Results examine_calls(const Source& source, const CallSelection& selection,
                      const std::function<CallResult(Call&)>& examine,
                      const Progress& progress) {
  Results results;
  std::vector<Call> batch;
  int64_t batch_elements = 0;
  const auto flush = [&] {
    const size_t first = results.calls.size();
    results.calls.resize(first + batch.size());
    parallel_for(std::ssize(batch), 1, [&](int64_t i, int64_t /*end*/) {
      Call call = std::move(batch[i]);
      results.calls[first + i] = examine(call);
    });
    batch.clear();
    batch_elements = 0;
    if (progress) {
      progress(std::ssize(results.calls) + results.skipped, source.size());
    }
  };
  selection.for_each(source, [&](Call& call) {
    if (is_skipped(call)) {
      ++results.skipped;
      return;
    }
    const int64_t elements = element_total(call);
    // An object's methods run in their order.
    const bool has_state = call.invocation && call.invocation->receiver != 0;
    if (batch.size() == kCallsPerBatch || has_state ||
        batch_elements + elements > kElementsPerBatch) {
      flush();
    }
    batch_elements += elements;
    batch.push_back(std::move(call));
  });
  flush();
  results.notices = source.notices();
  return results;
}

}  // namespace optape
