#include "jobs/shrink/ties.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace optape {
namespace {

constexpr size_t kMostPartners = 10;

SizeSlot tied_to(SizeSlot slot, int64_t own, int64_t leading,
                 int64_t group_size) {
  const int64_t common = std::gcd(own, leading);
  const bool counts_groups = own != leading && group_size > 0 &&
                             own == (leading + group_size - 1) / group_size;
  slot.factor = counts_groups ? 1 : own / common;
  slot.divisor = counts_groups ? group_size : leading / common;
  return slot;
}

// Nothing if there is none. No tensor has two axes in it.
SizeSlots smallest_set(const SizeSlot& leader, const SizeSlots& partners,
                       const std::function<bool(const SizeSlots&)>& is_valid) {
  for (int count = 1; count <= std::ssize(partners); ++count) {
    for (unsigned mask = 1; mask < 1U << partners.size(); ++mask) {
      if (std::popcount(mask) != count) continue;
      SizeSlots set = {leader};
      for (size_t i = 0; i < partners.size(); ++i) {
        if ((mask >> i & 1) != 0 &&
            std::ranges::count(set, partners[i].leaf, &SizeSlot::leaf) == 0)
          set.push_back(partners[i]);
      }
      if (std::ssize(set) == count + 1 && is_valid(set)) return set;
    }
  }
  return {};
}

}  // namespace

bool looks_quantised(const Arguments& arguments) {
  return std::ranges::any_of(arguments, [](const Argument& argument) {
    const auto* tensor = argument.value.get_if<TensorValue>();
    return tensor != nullptr && !is_context(argument) &&
           tensor->shape.size() > 1 &&
           (holds_codes(tensor->dtype) ||
            argument.name.find("scale") != std::string::npos);
  });
}

bool names_group_size(const std::string& name) {
  return name.ends_with("group_size") || name == "block_size";
}

int64_t group_size_in(const Arguments& arguments) {
  for (const Argument& argument : arguments) {
    const auto* number = argument.value.get_if<int64_t>();
    if (number != nullptr && names_group_size(argument.name)) return *number;
  }
  return 0;
}

std::vector<SizeSlots> take_tied_sets(
    Call call, SizeSlots& loose, int64_t group_size,
    const std::function<bool(const SizeSlots&, int64_t)>& is_valid) {
  // In the order of the arguments, so that the activations lead.
  SizeSlots ordered;
  for_each_passed(call, [&](const std::string& name, const Value& /*leaf*/) {
    std::ranges::copy_if(
        loose, std::back_inserter(ordered), [&](const SizeSlot& slot) {
          return slot.leaf == name && slot.axis != SizeSlot::kInteger;
        });
  });
  std::vector<SizeSlots> sets;
  while (ordered.size() > 1) {
    const SizeSlot leader = ordered.front();
    ordered.erase(ordered.begin());
    const int64_t size = size_at(call, {leader});
    SizeSlots partners;
    for (const SizeSlot& slot : ordered) {
      if (slot.leaf != leader.leaf && partners.size() < kMostPartners)
        partners.push_back(
            tied_to(slot, size_at(call, {slot}), size, group_size));
    }
    const SizeSlots set = smallest_set(
        leader, partners,
        [&](const SizeSlots& some) { return is_valid(some, size); });
    if (set.empty()) continue;
    for (const SizeSlot& slot : set) {
      std::erase(ordered, SizeSlot{slot.leaf, slot.axis});
      std::erase(loose, SizeSlot{slot.leaf, slot.axis});
    }
    sets.push_back(set);
  }
  return sets;
}

}  // namespace optape
