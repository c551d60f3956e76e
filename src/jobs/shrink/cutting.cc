#include "jobs/shrink/cutting.h"

#include <algorithm>
#include <numeric>
#include <set>
#include <span>

#include "tape/layout.h"

namespace optape {
namespace {

using Visit = std::function<void(const std::string&, Value&)>;

void visit_leaves(const std::string& name, Value& value, const Visit& visit) {
  List* list = value.get_if<List>();
  if (list == nullptr) return visit(name, value);
  for (size_t i = 0; i < list->size(); ++i)
    visit_leaves(name + "[" + std::to_string(i) + "]", (*list)[i], visit);
}

void wrap_indices(TensorValue& tensor, int64_t size) {
  if (!tensor.data.defined() ||
      (tensor.dtype != DType::kI64 && tensor.dtype != DType::kI32))
    return;
  const Tensor numbers = tensor.data.to(DType::kI64).clone();
  for (int64_t& number : std::span(numbers.data<int64_t>(), numbers.numel())) {
    if (number >= size) number %= size;
  }
  set_elements(tensor, numbers);
}

}  // namespace

Shape strides_for(const TensorValue& tensor, const Shape& shape,
                  int64_t most_gap) {
  Shape axes(shape.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {},
                           [&](int64_t axis) { return tensor.strides[axis]; });
  Shape strides(shape.size(), 0);
  int64_t old_extent = 1;
  int64_t extent = 1;
  for (const int64_t axis : axes) {
    const int64_t old = tensor.strides[axis];
    if (old == 0) continue;
    const bool counts = tensor.shape[axis] > 1;
    strides[axis] =
        extent +
        (counts ? std::clamp<int64_t>(old - old_extent, 0, most_gap) : 0);
    if (counts) old_extent = old * tensor.shape[axis];
    extent = strides[axis] * std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

void for_each_passed(Call& call, const Visit& visit) {
  for (Argument& argument : call.arguments) {
    if (!is_context(argument))
      visit_leaves(argument.name, argument.value, visit);
  }
}

int64_t size_at(Call& call, const SizeSlots& slots) {
  std::set<int64_t> sizes;
  for_each_passed(call, [&](const std::string& name, const Value& leaf) {
    const auto* tensor = leaf.get_if<TensorValue>();
    for (const SizeSlot& slot : slots) {
      if (slot.leaf != name || slot.factor != slot.divisor) continue;
      if (tensor != nullptr) sizes.insert(tensor->shape.at(slot.axis));
      if (const auto* number = leaf.get_if<int64_t>()) sizes.insert(*number);
    }
  });
  return sizes.size() == 1 ? *sizes.begin() : 0;
}

Call cut(Call call, const SizeSlots& slots, int64_t start, int64_t length,
         bool wraps_indices) {
  // Views of one buffer have to stay where they lie in it.
  const bool keeps_strides = has_aliases(call);
  for_each_passed(call, [&](const std::string& name, Value& leaf) {
    auto* tensor = leaf.get_if<TensorValue>();
    for (const SizeSlot& slot : slots) {
      if (slot.leaf != name || leaf.is_none()) continue;
      if (tensor == nullptr) {
        leaf = {slot.size_for(length)};
        continue;
      }
      Shape shape = tensor->shape;
      const int64_t first = start * slot.factor / slot.divisor;
      shape[slot.axis] = slot.size_for(length);
      if (keeps_strides)
        tensor->offset += first * tensor->strides[slot.axis];
      else
        tensor->strides = strides_for(*tensor, shape, INT64_MAX);
      tensor->shape = shape;
      if (tensor->data.defined())
        set_elements(*tensor,
                     tensor->data.narrow(slot.axis, first, shape[slot.axis]));
    }
    if (tensor != nullptr && wraps_indices) wrap_indices(*tensor, length);
  });
  return call;
}

bool has_aliases(const Call& call) {
  std::set<uint64_t> storages;
  bool has = false;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    has |= tensor.storage != 0 && !storages.insert(tensor.storage).second;
  });
  return has;
}

Call without_aliases(Call call) {
  uint64_t next = 0;
  for_each_tensor(call.arguments,
                  [&](TensorValue& tensor) { tensor.storage = ++next << 40; });
  return call;
}

void limit_gaps(TensorValue& tensor, int64_t most) {
  tensor.strides = strides_for(tensor, tensor.shape, most);
}

void set_elements(TensorValue& tensor, const Tensor& elements) {
  const StoredLayout layout(tensor);
  tensor.data = layout.view(layout.gather(elements).to(tensor.dtype));
  tensor.fetch = nullptr;
  tensor.digest = 0;
}

}  // namespace optape
