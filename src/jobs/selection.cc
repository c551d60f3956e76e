#include "jobs/selection.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/non_finite.h"
#include "core/text.h"
#include "jobs/sharding.h"
#include "kernels/parallel.h"

namespace optape {
namespace {

bool has_operator(const Words& globs, const std::string& op) {
  return globs.empty() ||
         std::ranges::any_of(globs, [&](const std::string& glob) {
           return operator_matches(glob, op);
         });
}

Shard visit_shard(CallSelection whole, const Source& source,
                  const std::function<void(int64_t, Call&)>& visit) {
  Shard shard = parse_shard(std::exchange(whole.shard, ""));
  ShardPlan plan;
  Shape indices;
  whole.for_each_placed(source, [&](int64_t index, const Call& call) {
    indices.push_back(index);
    plan.add(call);
  });
  const std::vector<bool> is_own = plan.deal(shard);
  for (size_t i = 0; i < indices.size(); ++i) {
    if (!is_own[i]) continue;
    Call call = source.call(indices[i]);
    visit(indices[i], call);
  }
  return shard;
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

void CallSelection::validate() const {
  if (!shard.empty()) parse_shard(shard);
}

bool CallSelection::has(const std::string& id, const std::string& op) const {
  return (ids.empty() || contains(ids, id)) && has_operator(operators, op);
}

void CallSelection::for_each(const Source& source,
                             const std::function<void(Call&)>& visit) const {
  for_each_placed(source, [&](int64_t /*index*/, Call& call) { visit(call); });
}

std::optional<Shard> CallSelection::for_each_placed(
    const Source& source,
    const std::function<void(int64_t, Call&)>& visit) const {
  if (!shard.empty()) return visit_shard(*this, source, visit);
  const auto consider = [&](int64_t i) {
    Call call = source.call(i);
    // A damaged call may have been any operator.
    if (call.state == CallState::kDamaged || has_operator(operators, call.op))
      visit(i, call);
  };
  std::set<int64_t> named;
  for (const std::string& id : ids) {
    const std::optional<int64_t> index = source.find(id);
    if (!index)
      throw UsageError("there is no call '{}'; `optape list` shows the ids",
                       id);
    named.insert(*index);
  }
  std::ranges::for_each(named, consider);
  for (int64_t i = 0; ids.empty() && i < source.size(); ++i) consider(i);
  return std::nullopt;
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
      results.calls[first + i].weigh(call);
    });
    if (progress && !batch.empty())
      progress(results.calls.back().position + 1, source.size());
    batch.clear();
    batch_elements = 0;
  };
  results.shard =
      selection.for_each_placed(source, [&](int64_t index, Call& call) {
        if (is_skipped(call)) {
          ++results.skipped;
          return;
        }
        const int64_t elements = element_total(call);
        // An object's methods run in their order.
        const bool has_state =
            call.invocation && call.invocation->receiver != 0;
        if (batch.size() == kCallsPerBatch || has_state ||
            batch_elements + elements > kElementsPerBatch) {
          flush();
        }
        batch_elements += elements;
        call.position = index;
        batch.push_back(std::move(call));
      });
  flush();
  if (!results.shard) trace_non_finite(results.calls);
  results.notices = source.notices();
  // Calls that are named were not dropped, and one shard counts for the job.
  if (selection.ids.empty() && (!results.shard || results.shard->index == 0))
    results.dropped = source.dropped();
  return results;
}

}  // namespace optape
