#include "jobs/test/axes.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "jobs/shrink/ties.h"

namespace optape {
namespace {

bool is_number(const SizeSlot& member) {
  return member.axis == SizeSlot::kInteger;
}

class AxisFinder {
 public:
  AxisFinder(Subject& subject, const InputMaker& maker)
      : subject_(subject), maker_(maker) {}

  Axes find() {
    group_by_size();
    reduce_groups();
    Axes found;
    Axes stuck;
    for (const Axis& group : Axes(axes_)) {
      Axes parts = without_strangers(split(group));
      std::erase_if(parts, [&, all = parts](const Axis& part) {
        return has_fixed_twin(part, group, all) && never_meets_rest(part);
      });
      std::ranges::copy(parts, std::back_inserter(found));
      if (parts.empty()) stuck.push_back(group);
    }
    if (looks_quantised(subject_.example.arguments)) {
      join_tied(found);
    } else {
      join_multiples(stuck, found);
    }
    for (Axis& axis : found) axis.step = step_of(axis);
    for (Axis& axis : found) axis.base = axis.example;
    add_batch_of_one(found);
    return found;
  }

 private:
  // A number that equals a size may be that size, and then has to follow it.
  // One that equals a count of elements or a stride holds that tensor's shape
  // fast.
  void group_by_size() {
    std::map<int64_t, Axis, std::greater<>> groups;
    std::multimap<int64_t, std::string> numbers;
    for_each_passed(subject_.example,
                    [&](const std::string& name, const Value& leaf) {
                      const auto* number = leaf.get_if<int64_t>();
                      if (number != nullptr && !names_group_size(name) &&
                          (*number >= 5 || name.ends_with(']')))
                        numbers.emplace(*number, name);
                    });
    for (const Input& input : maker_.inputs()) {
      const Shape& shape = input.example.shape;
      const auto is_told = [&](int64_t count) {
        return numbers.contains(count) && std::ranges::count(shape, count) == 0;
      };
      if (input.is_weight || is_told(element_count(shape))) continue;
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        if (shape[axis] > 1 && !input.facts.fixed_axes.contains(axis) &&
            !is_pinned({input.name, axis}))
          groups[shape[axis]].members.push_back({input.name, axis});
      }
    }
    for (auto& [size, group] : groups) {
      for (auto [one, end] = numbers.equal_range(size); one != end; ++one)
        group.members.push_back({one->second});
      group.example = group.base = size;
      axes_.push_back(group);
    }
  }

  bool is_pinned(const SizeSlot& slot) const {
    return maker_.pins().holds(slot.leaf, fmt::format("shape[{}]", slot.axis));
  }

  bool is_accepted(const Axes& axes) {
    try {
      return subject_.accepts(
          maker_.forward_call(axes, Probe().with("gradients", "none")));
    } catch (const InvalidCall&) {
      return false;
    }
  }

  // A later axis overrides the members that it shares with an earlier one.
  bool accepts_size(Axis axis, int64_t size) {
    Axes all = axes_;
    axis.base = size;
    all.push_back(std::move(axis));
    return is_accepted(all);
  }

  // So that the many tries that follow are quick.
  void reduce_groups() {
    const Axes wanted = reduced(axes_, maker_, kSmallTensor);
    if (std::ranges::equal(wanted, axes_, {}, &Axis::base, &Axis::base)) return;
    if (is_accepted(wanted)) {
      axes_ = wanted;
      return;
    }
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (wanted[i].base != axes_[i].base &&
          accepts_size(axes_[i], wanted[i].base))
        axes_[i].base = wanted[i].base;
    }
  }

  // The smallest sets of members that can change by themselves.
  Axes split(const Axis& group) {
    constexpr size_t kMostMembers = 9;
    const size_t count = group.members.size();
    const auto can_change = [&](const Axis& axis) {
      const bool is_large = axis.base % 2 == 0 && axis.base > 256;
      return accepts_size(axis, is_large ? axis.base / 2 : 2 * axis.base);
    };
    const auto part = [&](unsigned mask) {
      Axis axis = group;
      axis.members.clear();
      for (size_t i = 0; i < count; ++i) {
        if ((mask >> i & 1) != 0) axis.members.push_back(group.members[i]);
      }
      return axis;
    };
    // The reference would take any size for what it does not read.
    const bool has_bystander =
        std::ranges::any_of(group.members, [&](const SizeSlot& member) {
          return is_number(member) ||
                 (maker_.facts().is_known &&
                  !maker_.facts().of(member.leaf).is_read &&
                  !maker_.find(member.leaf)->segmented);
        });
    const bool is_whole_free = can_change(group);
    if (has_bystander || count > kMostMembers)
      return is_whole_free ? Axes{group} : Axes();
    Axes parts;
    const unsigned all = (1U << count) - 1;
    unsigned taken = 0;
    for (int size = 1; size < std::ssize(group.members); ++size) {
      for (unsigned mask = 1; mask < all; ++mask) {
        if (std::popcount(mask) != size || (mask & taken) != 0 ||
            !can_change(part(mask)))
          continue;
        parts.push_back(part(mask));
        taken |= mask;
      }
    }
    // A table that is longer than needed is free, and its user only with it.
    if (is_whole_free && taken != all) parts.push_back(part(all & ~taken));
    std::ranges::sort(parts, {}, [&](const Axis& axis) {
      return std::pair(maker_.find(axis.members[0].leaf), axis.members[0].axis);
    });
    return parts;
  }

  // Two equal sizes that no operator brings together, such as the batches of
  // two inputs with an output each, are free only by the way the reference is
  // written. A kernel may take them to be one.
  Axes without_strangers(const Axes& parts) {
    Axes joined;
    for (const Axis& part : parts) {
      const auto stranger = std::ranges::find_if(
          joined, [&](const Axis& other) { return never_meet(part, other); });
      if (stranger == joined.end()) {
        joined.push_back(part);
      } else {
        std::ranges::copy(part.members, std::back_inserter(stranger->members));
      }
    }
    return joined;
  }

  bool never_meet(const Axis& one, const Axis& other) {
    for (const auto& [first, second] : {std::pair(5, 3), {3, 5}}) {
      Axes all = axes_;
      const int64_t unit =
          one.base % 4 == 0 && one.base > 64 ? one.base / 4 : one.base;
      all.push_back({one.members, one.example, first * unit});
      all.push_back({other.members, other.example, second * unit});
      // The reference may take one of them only as the longer.
      if (const std::optional<bool> answer = are_apart(all, 3 * unit, 5 * unit))
        return *answer;
    }
    return false;
  }

  // Whether no operator sees both sizes. Nothing if the reference refuses them.
  std::optional<bool> are_apart(const Axes& axes, int64_t one, int64_t other) {
    try {
      const Call call = subject_.with_reference(
          maker_.forward_call(axes, Probe().with("gradients", "none")));
      const std::optional<Graph> graph = subject_.graph_of(call);
      const auto meetings =
          graph ? read_facts(*graph, call.arguments).sizes_that_meet
                : std::set<std::set<int64_t>>();
      return !meetings.empty() &&
             std::ranges::none_of(meetings, [&](const auto& sizes) {
               return sizes.contains(one) && sizes.contains(other);
             });
    } catch (const InvalidCall&) {
      return std::nullopt;
    }
  }

  // Whether an input of the same shape has this axis too, and cannot change it.
  bool has_fixed_twin(const Axis& part, const Axis& group,
                      const Axes& parts) const {
    return std::ranges::any_of(group.members, [&](const SizeSlot& twin) {
      const auto is_alike = [&](const SizeSlot& member) {
        return !is_number(member) && member.axis == twin.axis &&
               maker_.find(member.leaf)->example.shape ==
                   maker_.find(twin.leaf)->example.shape;
      };
      return std::ranges::any_of(part.members, is_alike) &&
             std::ranges::none_of(parts, [&](const Axis& one) {
               return std::ranges::count(one.members, twin) > 0;
             });
    });
  }

  bool never_meets_rest(const Axis& part) {
    Axes all = axes_;
    all.push_back({part.members, part.example, 3 * part.base});
    return are_apart(all, 3 * part.base, part.base).value_or(false);
  }

  // As a gate's weight is twice as wide as its output.
  void join_multiples(Axes& stuck, Axes& found) {
    for (size_t large = 0; large < stuck.size(); ++large) {
      for (size_t small = large + 1; small < stuck.size(); ++small) {
        const int64_t factor = stuck[large].example / stuck[small].example;
        if (stuck[large].example % stuck[small].example != 0) continue;
        Axis joint = stuck[small];
        for (const SizeSlot& member : stuck[large].members)
          joint.members.push_back({member.leaf, member.axis, factor});
        if (!accepts_size(
                joint, joint.base % 4 == 0 ? joint.base / 2 : 2 * joint.base))
          continue;
        found.push_back(joint);
        stuck.erase(stuck.begin() + static_cast<int64_t>(small));
        break;
      }
    }
  }

  void join_tied(Axes& found) {
    SizeSlots loose;
    for (const Axis& group : axes_) {
      std::ranges::copy_if(
          group.members, std::back_inserter(loose), [&](const SizeSlot& slot) {
            return std::ranges::none_of(found, [&](const Axis& axis) {
              return std::ranges::count(axis.members, slot) > 0;
            });
          });
    }
    const int64_t group_size =
        std::max(group_size_in(subject_.example.arguments),
                 group_size_in(subject_.attributes));
    Call example = subject_.example;
    for (const SizeSlots& set :
         take_tied_sets(example, loose, group_size,
                        [&](const SizeSlots&some, int64_t size) {
                          return accepts_size({some, size, size}, 2 * size);
                        })) {
      const int64_t size = size_at(example, set);
      found.push_back({set, size, size});
    }
  }

  // A reference that derives its groups from the shapes takes some sizes only
  // because they happen to divide.
  bool accepts_step(const Axis& axis, int64_t step) {
    const bool has_groups = largest_divisor(axis) > 1;
    return accepts_size(axis, axis.base + step) &&
           (!has_groups || (accepts_size(axis, axis.base + 3 * step) &&
                            accepts_size(axis, axis.base + 5 * step)));
  }

  int64_t step_of(const Axis& axis) {
    int64_t least = 1;
    for (const SizeSlot& slot : axis.members)
      least =
          std::lcm(least, maker_.pins().multiple_of(
                              slot.leaf, fmt::format("shape[{}]", slot.axis)));
    for (int64_t step = least; step < axis.base; step += least) {
      if (axis.base % step == 0 && accepts_step(axis, step)) return step;
    }
    return accepts_step(axis, least) ? least : std::lcm(axis.base, least);
  }

  // Broadcasting makes any size valid for an axis of size 1, though the kernel
  // may not mean it so. Only a batch that is plainly one is varied.
  void add_batch_of_one(Axes& found) {
    Axis batch{{}, 1, 1};
    for (const Input& input : maker_.inputs()) {
      const Shape& shape = input.example.shape;
      if (input.segmented) return;
      if (input.is_weight || shape.size() < 2 || shape[0] != 1) continue;
      if (std::ranges::count(shape, 1) > 1 || is_pinned({input.name, 0}))
        return;
      batch.members.push_back({input.name, 0});
    }
    if (!batch.members.empty() &&
        batch.members[0].leaf == maker_.inputs()[0].name &&
        accepts_size(batch, 2))
      found.push_back(batch);
  }

  Subject& subject_;
  const InputMaker& maker_;
  Axes axes_;
};

}  // namespace

int64_t largest_divisor(const Axis& axis) {
  return std::ranges::max(axis.members, {}, &SizeSlot::divisor).divisor;
}

Axes reduced(Axes axes, const InputMaker& maker, int64_t most_elements,
             const std::set<size_t>& kept) {
  while (true) {
    const auto shapes = maker.shapes_for(axes, {});
    Axis* chosen = nullptr;
    for (size_t i = 0; i < axes.size(); ++i) {
      Axis& axis = axes[i];
      const bool is_in_large =
          std::ranges::any_of(axis.members, [&](const SizeSlot& member) {
            return !is_number(member) &&
                   element_count(shapes.at(member.leaf)) > most_elements;
          });
      if (is_in_large && !kept.contains(i) &&
          axis.base >= std::max(4 * largest_divisor(axis), 2 * axis.step) &&
          (chosen == nullptr || axis.base > chosen->base))
        chosen = &axis;
    }
    if (chosen == nullptr) return axes;
    // A power of two is the size that kernels are likeliest to take.
    const int64_t before = chosen->base;
    const auto steps = static_cast<uint64_t>(before / chosen->step);
    chosen->base =
        chosen->step * static_cast<int64_t>(std::bit_floor(steps - 1));
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].example == chosen->example && axes[i].base == before &&
          !kept.contains(i) && chosen->base % axes[i].step == 0)
        axes[i].base = chosen->base;
    }
  }
}

Axes find_axes(Subject& subject, const InputMaker& maker) {
  return AxisFinder(subject, maker).find();
}

}  // namespace optape
