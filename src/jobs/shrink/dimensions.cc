#include "jobs/shrink/dimensions.h"

#include <algorithm>
#include <bit>
#include <map>

#include "core/error.h"
#include "jobs/shrink/ties.h"
#include "ops/schema.h"

namespace optape {
namespace {

// With more slots of one size than this, they are only tried all together.
constexpr size_t kMostSlots = 10;
// A smaller integer is more likely an axis or a mode than a size.
constexpr int64_t kLeastSizeAsInteger = 5;

std::map<int64_t, SizeSlots, std::greater<>> slots_by_size(Call& call) {
  std::map<int64_t, SizeSlots, std::greater<>> slots;
  for_each_passed(call, [&](const std::string& name, const Value& leaf) {
    const auto* tensor = leaf.get_if<TensorValue>();
    for (int64_t axis = 0;
         tensor != nullptr && axis < std::ssize(tensor->shape); ++axis) {
      if (tensor->shape[axis] > 1)
        slots[tensor->shape[axis]].push_back({name, axis});
    }
  });
  for_each_passed(call, [&](const std::string& name, const Value& leaf) {
    const auto* number = leaf.get_if<int64_t>();
    if (number != nullptr && slots.contains(*number) &&
        !names_group_size(name) &&
        (*number >= kLeastSizeAsInteger || name.ends_with(']')))
      slots[*number].push_back({name});
  });
  return slots;
}

SizeSlots chosen_by(unsigned mask, const SizeSlots& slots) {
  SizeSlots chosen;
  for (size_t i = 0; i < slots.size(); ++i) {
    if ((mask >> i & 1) != 0) chosen.push_back(slots[i]);
  }
  return chosen;
}

bool is_integer(const SizeSlot& slot) {
  return slot.axis == SizeSlot::kInteger;
}

// The smallest sets of slots that can change by themselves.
std::vector<SizeSlots> independent_sets(
    const SizeSlots& slots,
    const std::function<bool(const SizeSlots&)>& is_valid) {
  std::vector<SizeSlots> sets;
  if (slots.size() > kMostSlots) return sets;
  unsigned taken = 0;
  for (int count = 1; count <= std::ssize(slots); ++count) {
    for (unsigned mask = 1; mask < 1U << slots.size(); ++mask) {
      if (std::popcount(mask) != count || (mask & taken) != 0) continue;
      const SizeSlots chosen = chosen_by(mask, slots);
      if (std::ranges::all_of(chosen, is_integer) || !is_valid(chosen))
        continue;
      sets.push_back(chosen);
      taken |= mask;
    }
  }
  // A kernel may be told a size that its reference does not ask for.
  const SizeSlots rest = chosen_by(~taken, slots);
  return std::ranges::any_of(rest,
                             [](const SizeSlot& slot) {
                               return is_integer(slot) &&
                                      !slot.leaf.ends_with(']');
                             })
             ? std::vector<SizeSlots>()
             : sets;
}

// Those at one place from the end, which broadcasting would let part.
std::vector<SizeSlots> aligned_sets(Call& call, const SizeSlots& slots) {
  std::map<int64_t, SizeSlots> sets;
  for_each_passed(call, [&](const std::string& name, const Value& leaf) {
    for (const SizeSlot& slot : slots) {
      if (slot.leaf == name && !is_integer(slot))
        sets[slot.axis - std::ssize(leaf.get_if<TensorValue>()->shape)]
            .push_back(slot);
    }
  });
  std::vector<SizeSlots> all;
  for (const auto& [place, set] : sets) {
    if (set.size() > 1) all.push_back(set);
  }
  return all;
}

// "K", or "L=S" where several of an op's sizes have changed together.
std::string changed_dimensions(const OpSizes& before, const OpSizes& after) {
  if (before.op.empty() || before.op != after.op) return {};
  const OpSchema& op = op_named(before.op);
  size_t i = 0;
  for (const Words& names : {op.dimensions, op.minor_dimensions}) {
    Words changed;
    for (const std::string& name : names) {
      if (before.sizes[i] != after.sizes[i]) changed.push_back(name);
      ++i;
    }
    if (!changed.empty()) return join(changed, "=");
  }
  return {};
}

}  // namespace

Validity::Validity(Verifier& verifier, const Call& original)
    : verifier_(verifier) {
  const std::optional<std::vector<Shape>> shapes = output_shapes(original);
  has_reference_ = shapes.has_value();
  original_sizes_ = sizes_;
  for (const std::string& name : original.written) {
    const Value* value = find_argument(original.arguments, name);
    const auto* tensor =
        value != nullptr ? value->get_if<TensorValue>() : nullptr;
    if (tensor == nullptr || !shapes) continue;
    const auto output = std::ranges::find(*shapes, tensor->shape);
    if (output != shapes->end())
      buffers_.emplace_back(name, output - shapes->begin());
  }
}

std::optional<std::vector<Shape>> Validity::output_shapes(const Call& call) {
  Evaluator evaluator{Evaluator::Mode::kFast, {}};
  sizes_ = {};
  evaluator.on_sizes = [&](const OpSizes& sizes) { sizes_ = sizes; };
  Estimates estimates;
  try {
    Answer answer =
        verifier_.reference_for(call, evaluator, Effort::kValuesOnly);
    if (!answer.reference) return std::nullopt;
    estimates = std::move(answer.reference->outputs);
  } catch (const Error&) {
    return std::nullopt;
  }
  std::vector<Shape> shapes;
  for (const Estimate& estimate : estimates) shapes.push_back(estimate.shape());
  return shapes;
}

bool Validity::accepts(const Call& call) {
  if (!has_reference_) return true;
  const std::optional<std::vector<Shape>> shapes = output_shapes(call);
  return shapes && sizes_.has_blocks_of(original_sizes_) &&
         std::ranges::all_of(buffers_, [&](const auto& buffer) {
           const Value* value = find_argument(call.arguments, buffer.first);
           const auto* tensor =
               value != nullptr ? value->get_if<TensorValue>() : nullptr;
           return tensor != nullptr && buffer.second < shapes->size() &&
                  tensor->shape == (*shapes)[buffer.second];
         });
}

std::optional<Call> Validity::cut(const Call& call, const SizeSlots& slots,
                                  int64_t start, int64_t length) {
  if (std::ranges::any_of(slots, [&](const SizeSlot& slot) {
        return start * slot.factor % slot.divisor != 0;
      }))
    return std::nullopt;
  bool has_indices = false;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    has_indices |= tensor.dtype == DType::kI64 || tensor.dtype == DType::kI32;
  });
  for (const bool wraps : {false, true}) {
    if (wraps && !has_indices) break;
    Call shorter = optape::cut(call, slots, start, length, wraps);
    if (accepts(shorter)) return shorter;
  }
  return std::nullopt;
}

bool Validity::can_shorten(Call& call, const SizeSlots& slots) {
  const int64_t size = size_at(call, slots);
  // Packed sizes have to remain whole blocks.
  return std::ranges::any_of(
      Shape{(size + 1) / 2, 256, 128, 32}, [&](int64_t length) {
        return length < size && cut(call, slots, 0, length).has_value();
      });
}

std::string Validity::name_of(Call& call, const SizeSlots& slots) {
  std::string name;
  if (has_reference_ && accepts(call)) {
    const OpSizes before = sizes_;
    if (can_shorten(call, slots)) name = changed_dimensions(before, sizes_);
  }
  return name.empty()
             ? fmt::format("{}.shape[{}]", slots[0].leaf, slots[0].axis)
             : name;
}

std::vector<Dimension> Validity::dimensions_of(
    Call call, const std::function<bool()>& is_over) {
  std::vector<Dimension> dimensions;
  const bool may_be_tied = has_reference_ && looks_quantised(call.arguments);
  SizeSlots loose;
  for (const auto& [size, slots] : slots_by_size(call)) {
    // A size of 1 would be broadcast.
    const auto is_valid =
        [&, half = size == 3 ? 2 : (size + 1) / 2](const SizeSlots& some) {
          return !is_over() && cut(call, some, 0, half).has_value();
        };
    std::vector<SizeSlots> sets = has_reference_
                                      ? independent_sets(slots, is_valid)
                                      : std::vector<SizeSlots>();
    std::ranges::copy_if(
        slots, std::back_inserter(loose), [&](const SizeSlot& slot) {
          return may_be_tied &&
                 std::ranges::none_of(sets, [&](const SizeSlots& set) {
                   return std::ranges::count(set, slot) > 0;
                 });
        });
    if (sets.empty()) {
      if (!may_be_tied || is_valid(slots)) sets = {slots};
    } else {
      for (const SizeSlots& joint : aligned_sets(call, slots)) {
        if (std::ranges::count(sets, joint) == 0 && is_valid(joint))
          sets.insert(sets.begin(), joint);
      }
    }
    for (const SizeSlots& set : sets)
      dimensions.push_back({name_of(call, set), set});
  }
  for (const SizeSlots& set :
       take_tied_sets(call, loose, group_size_in(call.arguments),
                      [&](const SizeSlots&some, int64_t /*size*/) {
                        return !is_over() && can_shorten(call, some);
                      }))
    dimensions.push_back({name_of(call, set), set});
  return dimensions;
}

}  // namespace optape
