#include "jobs/diff/quantisation.h"

#include <algorithm>
#include <set>

#include "core/statistics.h"
#include "jobs/diff/slice.h"

namespace optape {
namespace {

std::vector<TensorValue> tensors_of(const Call& call) {
  std::vector<TensorValue> tensors;
  for_each_tensor(call.arguments, [&](const TensorValue& tensor) {
    tensors.push_back(tensor);
  });
  return tensors;
}

std::set<int64_t> sizes_of_floats(const Outline& outline,
                                  const Shape& entries) {
  std::set<int64_t> sizes;
  for (const int64_t entry : entries) {
    for (const TensorValue& tensor : tensors_of(outline.call(entry))) {
      if (is_float(tensor.dtype)) sizes.insert(element_count(tensor.shape));
    }
  }
  return sizes;
}

// Bytes may also be a mask or a table, and taking those for codes would hide a
// wrong rewrite. Codes stand for as many floats of the other run, or twice as
// many.
bool stands_for_floats(TensorValue tensor, const std::set<int64_t>& sizes) {
  if (!holds_codes(tensor.dtype) || tensor.shape.size() < 2) return false;
  if (tensor.dtype != DType::kI8 && tensor.dtype != DType::kU8) return true;
  const int64_t count = element_count(tensor.shape);
  if (!tensor.absent.empty() ||
      !(sizes.contains(count) || sizes.contains(2 * count)))
    return false;
  const Statistics found = statistics_of(loaded(tensor));
  return found.max - found.min > 1;
}

bool is_quantised(const Plan& plan, const Junction& junction, size_t side) {
  const Outline& outline = *plan.outlines.at(side);
  std::optional<std::set<int64_t>> sizes;
  for (const int64_t entry : junction.behind.at(side)) {
    if (!outline.entries[entry].reads_codes) continue;
    const Call call = outline.call(entry);
    if (is_named_as_quantised(call.op)) return true;
    if (!sizes)
      sizes = sizes_of_floats(*plan.outlines.at(1 - side),
                              junction.behind.at(1 - side));
    for (const TensorValue& tensor : tensors_of(call)) {
      if (stands_for_floats(tensor, *sizes)) return true;
    }
  }
  return false;
}

}  // namespace

bool is_named_as_quantised(const std::string& op) {
  return std::ranges::any_of(
      std::array{"int4", "quantize", "gptq", "awq", "marlin"},
      [&](const char* part) { return op.find(part) != std::string::npos; });
}

std::optional<size_t> quantised_side(const Plan& plan,
                                     const Junction& junction) {
  const auto reads_codes = [&](size_t side) {
    return std::ranges::any_of(junction.behind.at(side), [&](int64_t entry) {
      return plan.outlines.at(side)->entries[entry].reads_codes;
    });
  };
  const size_t side = reads_codes(0) ? 0 : 1;
  return !reads_codes(1 - side) && is_quantised(plan, junction, side)
             ? std::optional(side)
             : std::nullopt;
}

int64_t first_use_of_codes(const Outline& outline) {
  const auto found =
      std::ranges::find_if(outline.entries, [](const Entry& entry) {
        return entry.reads_codes && entry.module_call != kNothing;
      });
  return found == outline.entries.end() ? kNothing
                                        : found - outline.entries.begin();
}

}  // namespace optape
