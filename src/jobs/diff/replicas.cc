#include "jobs/diff/replicas.h"

#include <algorithm>
#include <map>

#include "core/summary.h"
#include "jobs/diff/slice.h"

namespace optape {
namespace {

// One value that a parameter had. Between two forward passes it may differ for
// a while, as when each rank updates a shard, so only the last value counts.
struct Version {
  uint64_t digest;
  int64_t entry;  // The call that gave it this value, or that first read it.
};

struct Parameter {
  TensorValue first;
  std::string module;
  std::vector<Version> versions;
  bool is_updated = false;  // Since a module last read it.
  bool is_buffer = false;   // Something else than an optimiser writes to it.
};

// By the first call that read each, and its place there.
std::vector<Parameter> parameters_of(const Outline& outline) {
  std::vector<Parameter> all;
  std::map<std::pair<uint64_t, int64_t>, size_t> by_address;
  for (int64_t i = 0; i < std::ssize(outline.entries); ++i) {
    const Entry& entry = outline.entries[i];
    if (entry.is_backward) continue;
    const Call call = outline.call(i);
    const auto read = [&](const TensorValue& tensor) {
      if (tensor.digest == 0 || !is_float(tensor.dtype) ||
          !tensor.region.empty())
        return;
      const auto [found, is_new] =
          by_address.try_emplace({tensor.storage, tensor.offset}, all.size());
      if (!is_new &&
          all[found->second].versions.back().digest == tensor.digest) {
        all[found->second].is_updated = false;
        return;
      }
      found->second = all.size();
      all.push_back({tensor, call.origin.site.module, {{tensor.digest, i}}});
    };
    if (entry.module != 0) for_each_tensor(call.arguments, read);
    const bool is_collective = call.role == Role::kCollective;
    for_each_outcome_tensor(call.outcome, [&](const TensorValue& tensor) {
      const auto found = by_address.find({tensor.storage, tensor.offset});
      if (found == by_address.end()) return;
      Parameter& parameter = all[found->second];
      if ((call.written.empty() && !is_collective) || tensor.shape.empty() ||
          element_count(tensor.shape) != element_count(parameter.first.shape)) {
        by_address.erase(found);
        return;
      }
      parameter.is_buffer |= entry.module != 0 && !is_collective;
      // A copy may load a batch into a static input, but may also end an
      // update.
      parameter.is_buffer |=
          !parameter.is_updated && call.op.starts_with("aten.copy_.");
      if (!std::exchange(parameter.is_updated, true))
        parameter.versions.emplace_back();
      parameter.versions.back() = {tensor.digest, i};
    });
  }
  std::erase_if(all, [](const Parameter& one) {
    return one.is_buffer || one.versions.size() < 2;
  });
  return all;
}

// Shards that start as zeros or ones are equal without being replicas.
bool is_constant(TensorValue tensor) {
  const Summary summary = summarize(loaded(tensor));
  return summary.min == summary.max;
}

}  // namespace

std::optional<Difference> find_parted_replicas(
    const std::vector<const Outline*>& ranks) {
  if (!std::ranges::all_of(ranks, &Outline::has_collectives))
    return std::nullopt;
  std::map<std::pair<std::string, uint64_t>, std::vector<Parameter>> replicas;
  for (size_t i = 0; i < ranks.size(); ++i) {
    for (Parameter& parameter : parameters_of(*ranks[i])) {
      std::vector<Parameter>& same =
          replicas[{plain_module(parameter.module), parameter.first.digest}];
      if (same.size() == i) same.push_back(std::move(parameter));
    }
  }
  std::optional<Difference> first;
  for (const auto& entry : replicas) {
    const std::vector<Parameter>& same = entry.second;
    if (same.size() < ranks.size()) continue;
    for (size_t turn = 1; std::ranges::all_of(
             same,
             [&](const Parameter& one) { return turn < one.versions.size(); });
         ++turn) {
      const auto digest_of = [&](const Parameter& one) {
        return one.versions[turn].digest;
      };
      const auto company = [&](const Parameter& one) {
        return std::ranges::count(same, digest_of(one), digest_of);
      };
      const size_t usual =
          std::ranges::max_element(same, {}, company) - same.begin();
      const auto odd = std::ranges::find_if(same, [&](const Parameter& one) {
        return digest_of(one) != digest_of(same[usual]);
      });
      if (odd == same.end()) continue;
      const int64_t moment = odd->versions[turn].entry;
      if ((first && first->moment <= moment) || is_constant(odd->first)) break;
      const Outline& rank = *ranks[odd - same.begin()];
      first = {
          Difference::Kind::kReplicasPart,
          fmt::format("a parameter {} of {} was equal on all ranks, and after "
                      "this call it differs between ranks {} and {}. "
                      "An all-reduce of its gradient may have been skipped",
                      to_string(odd->first.shape), odd->module,
                      *ranks[usual]->rank, *rank.rank),
          {CallResult::of(ranks[usual]->call(same[usual].versions[turn].entry)),
           CallResult::of(rank.call(moment))}};
      first->moment = moment;
      first->do_inputs_agree = true;
      for (std::optional<CallResult>& call : first->calls)
        call->origin.site.module = odd->module;
      if (2 * company(same[usual]) > std::ssize(same)) {
        first->departing_rank = rank.rank;
        first->is_wrong = {false, true};
      }
      break;
    }
  }
  return first;
}

}  // namespace optape
