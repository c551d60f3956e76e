#include "jobs/diff/lineage.h"

#include <algorithm>
#include <cmath>

#include "core/non_finite.h"

namespace optape {
namespace {

bool is_lowest(double number) {
  return number == -INFINITY || stands_for_minus_infinity(number);
}

}  // namespace

double rounding_allowance(double inherited, double unit) {
  // Narrow types are rounded once from f32 sums, and wide ones at each term.
  return 8 * inherited + (unit >= 0x1p-11 ? 4 : 256) * unit;
}

void Lineage::Fact::include(const Fact& other) {
  largest = std::max(largest, other.largest);
  relative = std::max(relative, other.relative);
  rounding = std::max(rounding, other.rounding);
  allowance = std::max(allowance, other.allowance);
}

void Lineage::forget(size_t side, const std::vector<uint64_t>& storages) {
  if (facts_.at(side).empty()) return;
  for (const uint64_t storage : storages) facts_.at(side).erase(storage);
}

Lineage::Fact Lineage::fact_of(const Compared& tensor) const {
  Fact fact;
  double rounding = 0;
  for (const size_t side : {0, 1}) {
    const auto found = facts_.at(side).find(tensor.storages.at(side));
    if (found == facts_.at(side).end()) continue;
    fact.include(found->second);
    rounding += found->second.rounding;
  }
  fact.rounding = rounding;
  return fact;
}

void Lineage::add(const Compared& tensor, const Fact& fact) {
  for (const size_t side : {0, 1}) {
    if (tensor.storages.at(side) != 0)
      facts_.at(side)[tensor.storages.at(side)].include(fact);
  }
}

bool Lineage::explains(const Compared& input, double unit) const {
  if (!input.distance || input.distance->differing == 0) return true;
  const Distance& distance = *input.distance;
  if (distance.differing == std::ssize(distance.examples) &&
      std::ranges::all_of(distance.examples, [&](const auto& example) {
        return !std::isnan(example.first + example.second) &&
               numbers_.contains(example);
      }))
    return true;
  if (!input.is_tensor) {
    // A type's lowest number differs with the type.
    return !distance.examples.empty() &&
           is_lowest(distance.examples[0].first) &&
           is_lowest(distance.examples[0].second);
  }
  // A dump has no buffers, and no calls between its own.
  if (input.storages[0] == 0 || input.storages[1] == 0)
    return distance.relative <= rounding_allowance(latest_, unit);
  const Fact fact = fact_of(input);
  const double rounding =
      fact.rounding + rounding_between(input.dtypes[0], input.dtypes[1]);
  return distance.relative <= fact.allowance ||
         distance.largest_relative <= rounding ||
         (fact.largest > 0 &&
          distance.largest <= fact.largest + rounding * distance.magnitude);
}

double Lineage::inherited_by(const Examination& seen) const {
  double largest = seen.input_distance();
  for (const Compared& input : seen.inputs) {
    const Fact fact = fact_of(input);
    if (!input.distance)
      largest = std::max(largest, fact.relative + fact.rounding);
  }
  return largest;
}

void Lineage::accept(const Compared& input) {
  const Distance& distance = input.distance.value();
  add(input, {std::numeric_limits<double>::infinity(), distance.relative});
  latest_ = std::max(latest_, distance.relative);
}

void Lineage::excuse(const Compared& output) {
  add(output, {std::numeric_limits<double>::infinity()});
}

void Lineage::add_outputs(const Examination& seen, double inherited,
                          bool is_copy) {
  for (const Compared& output : seen.outputs) {
    if (const std::optional<Distance>& distance = output.distance) {
      if (distance->differing > 0)
        add(output, {distance->largest, distance->relative});
      if (numbers_.size() > 1 << 16) numbers_.clear();
      for (const auto& example : distance->examples) {
        if (!std::isnan(example.first + example.second))
          numbers_.insert(example);
      }
      latest_ = distance->relative;
    } else if (is_copy && !seen.inputs.empty()) {
      Fact fact = fact_of(seen.inputs[0]);
      for (const size_t side : {0, 1})
        fact.rounding += rounding_between(seen.inputs[0].dtypes.at(side),
                                          output.dtypes.at(side));
      add(output, fact);
    } else {
      add(output, {0, inherited, 0, rounding_allowance(inherited, seen.unit)});
    }
  }
}

}  // namespace optape
