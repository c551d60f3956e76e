#include "ops/rearrange.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "core/error.h"
#include "kernels/parallel.h"
#include "ops/indexing.h"

namespace optape {
namespace {

int64_t checked_index(const Tensor& index, int64_t position, int64_t size) {
  const int64_t value = index.integer_at(position);
  if (value < 0 || value >= size)
    throw InvalidCall("index {} is not below {}", value, size);
  return value;
}

}  // namespace

Estimate rearranged(const Estimate& estimate,
                    const std::function<Tensor(const Tensor&)>& move) {
  Estimate result = estimate;
  result.value = move(estimate.value);
  if (estimate.budget.floor.defined())
    result.budget.floor = move(estimate.budget.floor).contiguous();
  if (estimate.budget.is_exact()) return result;
  struct Origins {
    std::once_flag made;
    Tensor positions;
  };
  const auto origin_of = [estimate, move,
                          origins =
                              std::make_shared<Origins>()](int64_t position) {
    std::call_once(origins->made, [&] {
      origins->positions =
          move(counting(estimate.value.numel()).reshape(estimate.shape()));
    });
    return origins->positions.integer_at(position);
  };
  result.budget.compute = [estimate, origin_of](Positions positions,
                                                std::span<double> budgets) {
    Shape own;
    for (const int64_t position : positions) own.push_back(origin_of(position));
    std::ranges::copy(broadcast_budgets(estimate, estimate.shape(), own),
                      budgets.begin());
  };
  result.budget.alternatives = [inner = estimate.budget,
                                origin_of](int64_t position) {
    return inner.alternatives_at(origin_of(position));
  };
  return result;
}

Estimate concatenate_rows(const std::vector<Estimate>& parts) {
  if (parts.size() == 1) return parts[0];
  std::vector<Tensor> values;
  std::vector<Tensor> floors;
  Shape starts = {0};
  for (const Estimate& part : parts) {
    values.push_back(part.value);
    if (part.budget.floor.defined() && part.value.numel() > 0)
      floors.push_back(part.budget.floor);
    starts.push_back(starts.back() + part.value.numel());
  }
  // An empty part has no budget, and a value of no particular type.
  const auto is_filled = [](const Estimate& part) {
    return part.value.numel() > 0;
  };
  const auto filled = std::ranges::find_if(parts, is_filled);
  Estimate whole = filled != parts.end() ? *filled : parts.at(0);
  whole.value = concatenate_tensors(values, 0, whole.value.dtype());
  whole.budget.floor =
      !floors.empty() &&
              std::ssize(floors) >= std::ranges::count_if(parts, is_filled)
          ? concatenate_tensors(floors, 0, DType::kF64)
          : Tensor();
  for (const Estimate& part : parts) {
    whole.budget.relative_floor =
        std::min(whole.budget.relative_floor, part.budget.relative_floor);
    whole.bias_drift = std::max(whole.bias_drift, part.bias_drift);
  }
  if (whole.budget.is_exact()) return whole;
  whole.budget.compute = [parts, starts](Positions positions,
                                         std::span<double> budgets) {
    for (size_t done = 0; done < positions.size();) {
      const int64_t part = std::ranges::upper_bound(starts, positions[done]) -
                           starts.begin() - 1;
      Shape own;
      for (size_t i = done;
           i < positions.size() && positions[i] >= starts[part] &&
           positions[i] < starts[part + 1];
           ++i)
        own.push_back(positions[i] - starts[part]);
      parts[part].budget.compute(own, budgets.subspan(done, own.size()));
      done += own.size();
    }
  };
  whole.budget.alternatives = [parts, starts](int64_t position) {
    const int64_t part =
        std::ranges::upper_bound(starts, position) - starts.begin() - 1;
    return parts[part].budget.alternatives_at(position - starts[part]);
  };
  return whole;
}

Tensor take_slices(const Tensor& source, int64_t axis, const Tensor& index) {
  const Shape before = slice(source.shape(), 0, axis);
  const Shape after = slice(source.shape(), axis + 1, source.rank());
  Tensor result = Tensor::empty(
      source.dtype(), concatenate(concatenate(before, index.shape()), after));
  if (result.numel() == 0) return result;
  const int64_t width = element_count(after);
  const int64_t count = index.numel();
  parallel_for(
      element_count(before) * count, grain_for(width),
      [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t row = i / count * source.dim(axis) +
                              checked_index(index, i % count, source.dim(axis));
          source.read(row * width, width, source.dtype(),
                      result.data() + i * width * size_of(source.dtype()));
        }
      });
  return result;
}

Estimate put_rows(const Tensor& target, const Tensor& places,
                  const Estimate& rows) {
  const int64_t count = places.numel();
  const int64_t width = rows.value.numel() / std::max<int64_t>(count, 1);
  if (width == 0 || target.numel() % width != 0 ||
      width * count != rows.value.numel())
    throw InvalidCall("{} rows of {} do not fit into {}", count,
                      to_string(rows.shape()), to_string(target.shape()));
  Estimate result = Estimate::exact(target.clone());
  std::map<int64_t, int64_t> origins;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t place = checked_index(places, i, target.numel() / width);
    if (!origins.emplace(place, i).second)
      throw Unsupported("two rows for one place");
    rows.value.read(
        i * width, width, target.dtype(),
        result.value.data() + place * width * size_of(target.dtype()));
  }
  if (rows.budget.is_exact()) return result;
  // The rows were rounded as they were put, and that is not the true value.
  result.budget = Budget::by_element(0, [=, stored = result.value](
                                            int64_t position, double) {
    const auto found = origins.find(position / width);
    if (found == origins.end()) return 0.0;
    const int64_t own = found->second * width + position % width;
    const double budget = rows.budget.at(own);
    return budget < 0
               ? budget
               : budget + std::abs(stored.at(position) - rows.value.at(own));
  });
  return result;
}

}  // namespace optape
