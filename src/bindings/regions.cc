#include "bindings/regions.h"

#include <algorithm>
#include <span>

#include "core/error.h"
#include "ops/indexing.h"

namespace optape {
namespace {

void replace_elements(TensorValue& tensor, const Tensor& elements) {
  std::string device = std::move(tensor.device);
  tensor = TensorValue::of(elements.contiguous());
  tensor.device = std::move(device);
}

TensorValue& find_index(Arguments& arguments, const Selection& selection) {
  for (Argument& argument : arguments) {
    if (argument.name != selection.indexed_by) continue;
    Value* value = &argument.value;
    List* list = value->get_if<List>();
    if (list != nullptr && selection.item >= 0 &&
        selection.item < std::ssize(*list)) {
      value = &(*list)[selection.item];
    }
    auto* index = value->get_if<TensorValue>();
    if (index != nullptr && index->data.defined() && index->region.empty()) {
      return *index;
    }
  }
  throw InvalidCall("a region is indexed by `{}`, which is not a tensor",
                    selection.indexed_by);
}

// The entries of a page table that no sequence reaches may be anything.
void renumber(TensorValue& index, const Shape& positions, int64_t axis_size,
              bool is_page_table) {
  if (index.dtype == DType::kBool) {
    const Tensor kept = Tensor::from_integers(positions);
    return replace_elements(
        index, take(index.data, positions_of_slices(index.shape, 0, kept)));
  }
  const Tensor numbers = index.data.to(DType::kI64).clone();
  for (int64_t& number : std::span(numbers.data<int64_t>(), numbers.numel())) {
    const int64_t position = number < 0 ? number + axis_size : number;
    const auto found = std::ranges::lower_bound(positions, position);
    const bool is_stored = found != positions.end() && *found == position;
    if (!is_stored && !is_page_table)
      throw InvalidCall("index {} lies outside the stored region", number);
    number = is_stored && (number >= 0 || !is_page_table)
                 ? found - positions.begin()
                 : -1;
  }
  replace_elements(index, numbers.to(index.dtype));
}

void shrink(TensorValue& tensor) {
  if (!tensor.region.empty() && tensor.data.defined()) {
    replace_elements(tensor, Tensor(tensor.data));
  }
}

}  // namespace

void narrow_to_regions(Arguments& arguments) {
  for_each_tensor(arguments, [&](TensorValue& tensor) {
    for (const Selection& selection : tensor.region) {
      if (selection.indexed_by.empty() || !tensor.data.defined()) continue;
      renumber(find_index(arguments, selection), selection.positions,
               selection.axis == Selection::kFlattened
                   ? element_count(tensor.shape)
                   : tensor.shape[selection.axis],
               selection.indexed_by == "page_table" ||
                   selection.indexed_by == "block_tables" ||
                   selection.indexed_by.starts_with("plan."));
    }
    shrink(tensor);
  });
}

void narrow_to_regions(Outcome& outcome) {
  for_each_outcome_tensor(outcome, [](TensorValue& tensor) {
    // This is how a result is known to be the written argument.
    const uint64_t storage = tensor.storage;
    shrink(tensor);
    tensor.storage = storage;
  });
}

}  // namespace optape
