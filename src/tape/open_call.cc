#include "tape/open_call.h"

#include <fmt/core.h>

#include <algorithm>

namespace optape {

OpenCall::OpenCall(const Call& call)
    : computes(call.computes()), work(call), thread_(call.origin.thread) {
  for (const Argument& argument : call.arguments) {
    for_each_leaf(argument.value, [&](const Value& leaf) {
      const auto* tensor = leaf.get_if<TensorValue>();
      if (tensor == nullptr) return;
      const int64_t size = size_of(tensor->dtype);
      const uint64_t first = tensor->storage + tensor->offset * size;
      Extent extent{first, first + size, call.writes_to(argument.name)};
      for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
        const int64_t stride = tensor->strides[axis];
        (stride < 0 ? extent.begin : extent.end) +=
            static_cast<uint64_t>(tensor->shape[axis] - 1) * stride * size;
      }
      const bool has_memory =
          tensor->storage != 0 && element_count(tensor->shape) > 0;
      extents_.push_back(has_memory ? extent : Extent{0, 0, extent.is_written});
    });
  }
}

void OpenCall::meet(OpenCall& other) {
  if (thread_ == other.thread_) return;
  for (const Extent& own : extents_) {
    for (const Extent& theirs : other.extents_) {
      if (!own.conflicts_with(theirs)) continue;
      observed.race = other.observed.race =
          "a call of another thread ran at the same time, and one of the two "
          "wrote to a tensor that the other used";
    }
  }
}

void OpenCall::compare_inputs(const Call& call,
                              const std::vector<uint64_t>& digests) {
  if (digests.size() != digests_.size()) return;
  size_t tensors = 0;
  size_t stored = 0;
  for (const Argument& argument : call.arguments) {
    for (const Argument& leaf : leaves_of(argument)) {
      const auto* tensor = leaf.value.get_if<TensorValue>();
      if (tensor == nullptr) continue;
      const Extent& own = extents_.at(tensors++);
      if (!tensor->absent.empty()) continue;
      const size_t i = stored++;
      // An input may be a view of a tensor that the call does declare.
      const bool may_change =
          own.is_written ||
          std::ranges::any_of(extents_, [&](const Extent& other) {
            return own.conflicts_with(other);
          });
      if (!may_change && digests[i] != digests_[i])
        stray_writes.push_back(fmt::format("its input `{}`", leaf.name));
    }
  }
}

Observations OpenCall::conclude(const Outcome& outcome) const {
  Observations all = observed;
  append(all.faults, outcome.faults);
  all.is_concurrent |= outcome.is_concurrent;
  if (stray_writes.empty()) return all;
  const std::string places = join(stray_writes, " and ");
  if (all.is_concurrent) {
    all.race = fmt::format(
        "{} changed during the call, while another thread or process was "
        "running",
        places);
  } else if (all.race.empty()) {
    all.faults.push_back(fmt::format(
        "it changed {}, which it does not declare as written", places));
  }
  return all;
}

}  // namespace optape
