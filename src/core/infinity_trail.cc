#include "core/infinity_trail.h"

#include <algorithm>

#include "core/summary.h"

namespace optape {
namespace {

// These give some of their inputs' elements, and nothing of the others.
bool selects(const std::string& op) {
  return std::ranges::any_of(
      std::array{"where", "masked_fill*", "masked_select", "clamp*", "min",
                 "max", "minimum", "maximum", "nan_to_num*", "index",
                 "index_select", "index_put*", "gather", "tri[lu]*"},
      [&](const char* glob) { return operator_matches(glob, op); });
}

}  // namespace

std::vector<uint64_t> buffers_read(const Call& call) {
  std::vector<uint64_t> buffers;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    if (tensor.absent.empty()) buffers.push_back(tensor.storage);
  });
  return buffers;
}

InfinityTrail::InfinityTrail(const Outcome& made) { carry(made); }

void InfinityTrail::carry(const Outcome& outcome) {
  for_each_outcome_tensor(outcome, [&](const TensorValue& tensor) {
    carriers_[tensor.storage] = {element_count(tensor.shape),
                                 is_integral(tensor.dtype)};
  });
}

bool InfinityTrail::leads_to(const std::vector<uint64_t>& read) const {
  return std::ranges::any_of(
      read, [&](uint64_t buffer) { return carriers_.contains(buffer); });
}

void InfinityTrail::follow(const std::string& op,
                           const std::vector<uint64_t>& read,
                           bool has_infinite_input, const Outcome& outcome) {
  const TensorValue* output = nullptr;
  for_each_outcome_tensor(outcome, [&](const TensorValue& tensor) {
    if (output == nullptr) output = &tensor;
  });
  // A test, such as isinf, neither uses the value nor ends its trail.
  const bool is_test = output != nullptr && output->dtype == DType::kBool;
  int64_t elements = 0;
  for (const uint64_t buffer : read) {
    const auto found = carriers_.find(buffer);
    if (is_test || found == carriers_.end()) continue;
    Carrier& carrier = found->second;
    // Otherwise the address has been given to another tensor.
    if (carrier.is_integral ? carrier.was_read : !has_infinite_input) continue;
    elements = std::max(elements, carrier.elements);
    carrier.was_read = true;
  }
  for_each_outcome_tensor(outcome, [&](const TensorValue& tensor) {
    const auto found = carriers_.find(tensor.storage);
    if (found == carriers_.end()) return;
    has_taken_effect_ |= !found->second.was_read;
    carriers_.erase(found);
  });
  if (elements == 0) return;
  const bool is_whole = output != nullptr && is_integral(output->dtype);
  const Summary summary =
      output != nullptr && !is_whole && output->data.defined()
          ? summarize(output->data.as_real())
          : Summary{};
  if (selects(op) && summary.infinities + summary.nans == 0) return;
  if (output != nullptr && (is_whole || summary.infinities > 0) &&
      (selects(op) || element_count(output->shape) >= elements))
    carry(outcome);
  else
    has_taken_effect_ = true;
}

bool InfinityTrail::is_discarded() const {
  return !has_taken_effect_ &&
         std::ranges::all_of(
             carriers_, [](const auto& one) { return one.second.was_read; });
}

}  // namespace optape
