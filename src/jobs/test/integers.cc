#include <algorithm>
#include <span>

#include "generate/values.h"
#include "jobs/test/inputs.h"

// Indices, offsets and lengths that are valid among a probe's shapes.

namespace optape {

Tensor InputMaker::draw_offsets(const Input& input, int64_t count,
                                int64_t total, uint64_t seed) {
  const bool starts_at_zero = input.profile.lowest() == 0;
  const int64_t cuts = count - (starts_at_zero ? 2 : 1);
  if (cuts < 0 || cuts >= total)
    throw InvalidCall("`{}` would have an empty segment", input.name);
  Generator random{seed};
  Shape offsets = random_indices(random, cuts, total - 1);
  for (int64_t& offset : offsets) ++offset;
  offsets.push_back(total);
  if (starts_at_zero) offsets.push_back(0);
  std::ranges::sort(offsets);
  return Tensor::from_integers(offsets);
}

Tensor InputMaker::draw_indices(const Input& input, const Shapes& shapes,
                                const std::string& kind, uint64_t seed) {
  const IndexUse use = input.facts.index.value_or(IndexUse());
  const int64_t bound = bound_of(input, shapes);
  const int64_t count = element_count(shapes.at(input.name));
  if (use.must_be_distinct && count > bound)
    throw InvalidCall("`{}` would repeat an index", input.name);
  Generator random{seed};
  Shape indices = random_indices(random, count, bound);
  // Only the example knows that a negative number marks an unused place.
  std::set<int64_t> ignored = input.facts.ignored;
  const bool has_ignored = input.profile.lowest() < 0;
  if (has_ignored) ignored = {static_cast<int64_t>(input.profile.lowest())};
  for (int64_t i = 1; i < count; ++i) {
    if (kind == "repeated" && random.below(4) != 0)
      indices[i] = indices[random.below(std::min<int64_t>(i, 3))];
    if ((kind == "ignored" || has_ignored) && !ignored.empty() &&
        (i == 1 || random.below(4) == 0))
      indices[i] = *ignored.begin();
  }
  if (kind == "ends" && count > 1) {
    for (const auto& [place, index] :
         {std::pair<int64_t, int64_t>(0, bound - 1), {count - 1, 0}}) {
      std::ranges::replace(indices, index, int64_t{indices[place]});
      indices[place] = index;
    }
  }
  // Sorted with repeats, they are likely the numbers of segments.
  const Tensor& example = input.example.data;
  if (input.profile.is_sorted() && example.numel() >= 8 &&
      input.profile.highest() - input.profile.lowest() + 1 <
          static_cast<double>(example.numel()))
    std::ranges::sort(indices);
  return Tensor::from_integers(indices);
}

// Lengths, positions and the like stay within every axis that they fitted.
double InputMaker::share_of_counts(const Input& input,
                                   const Shapes& shapes) const {
  double share = 1;
  for (const Input& other : inputs_) {
    for (size_t axis = 0; axis < other.example.shape.size(); ++axis) {
      const auto size = static_cast<double>(other.example.shape[axis]);
      if (size >= input.profile.highest() && size > 0)
        share = std::min(
            share, static_cast<double>(shapes.at(other.name)[axis]) / size);
    }
  }
  return share;
}

int64_t InputMaker::bound_of(const Input& input, const Shapes& shapes) {
  const IndexUse use = input.facts.index.value_or(IndexUse());
  const std::optional<SizeSlot> slot =
      input.kind == Input::Kind::kIndices ? use.indexed : input.segmented;
  return slot && shapes.contains(slot->leaf) ? shapes.at(slot->leaf)[slot->axis]
                                             : use.bound;
}

bool InputMaker::fits(const Input& input, const Shapes& shapes) const {
  if (shapes.at(input.name) != input.example.shape) return false;
  if (input.kind == Input::Kind::kIndices ||
      input.kind == Input::Kind::kOffsets)
    return bound_of(input, shapes) == bound_of(input, shapes_for({}, {}));
  return !holds_counts(input.example.dtype) || input.quantised ||
         share_of_counts(input, shapes) == 1;
}

bool InputMaker::is_forced(const Input& input, const Axes& axes,
                           const Probe& probe) const {
  const Shapes shapes = shapes_for(axes, probe);
  if (input.kind == Input::Kind::kIndices)
    return element_count(shapes.at(input.name)) > bound_of(input, shapes);
  return holds_counts(input.example.dtype) && !input.quantised &&
         !fits(input, shapes);
}

Tensor InputMaker::draw_counts(const Input& input, const Shapes& shapes,
                               const std::string& kind, uint64_t seed) const {
  const double share = share_of_counts(input, shapes);
  Tensor drawn =
      input.profile.draw(DType::kF64, shapes.at(input.name), {}, seed);
  const std::span all(drawn.data<double>(), drawn.numel());
  for (double& x : all) {
    if (x > 0 && input.profile.highest() > 1)
      x = std::max(std::floor(x * share),
                   std::min(input.profile.lowest(), 1.0));
  }
  Generator random{seed};
  for (size_t i = 1;
       kind == "ignored" && !input.facts.ignored.empty() && i < all.size();
       ++i) {
    if (i == 1 || random.below(3) == 0)
      all[i] = static_cast<double>(*input.facts.ignored.begin());
  }
  if (input.profile.is_sorted() && drawn.rank() == 1 && !all.empty()) {
    std::ranges::sort(all);
    all[0] = std::min(all[0], input.profile.lowest());
  }
  return drawn;
}

}  // namespace optape
