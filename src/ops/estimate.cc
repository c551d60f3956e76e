#include "ops/estimate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace optape {
namespace {

// Asks for the budgets at mapped positions, ascending and each once.
void compute_mapped(const Budget& budget, const Tensor& map,
                    Positions positions, std::span<double> budgets) {
  std::vector<std::pair<int64_t, size_t>> order;
  order.reserve(positions.size());
  for (size_t i = 0; i < positions.size(); ++i) {
    order.emplace_back(map.offset_of(positions[i]), i);
  }
  std::ranges::sort(order);
  Shape distinct;
  std::vector<double> amounts;
  for (const auto& [position, i] : order) {
    if (distinct.empty() || distinct.back() != position) {
      distinct.push_back(position);
      amounts.push_back(0);
    }
    amounts.back() = std::max(amounts.back(), budgets[i]);
  }
  budget.compute(distinct, amounts);
  size_t next = 0;
  for (const auto& [position, i] : order) {
    if (distinct[next] != position) ++next;
    budgets[i] = amounts[next];
  }
}

}  // namespace

bool OpSizes::has_blocks_of(const OpSizes& original) const {
  return std::ranges::equal(
      blocks, original.blocks, [](BlockSize now, BlockSize before) {
        // An axis with a single block does not show how long that may be.
        return now.size == before.size ||
               (now.size == 0 && now.axis == before.size) ||
               (before.size == 0 && now.size >= now.axis);
      });
}

Estimate end_to_end(const std::vector<Estimate>& parts, const Shape& shape,
                    DType dtype) {
  const Tensor values = Tensor::full(DType::kF64, {element_count(shape)}, 0);
  const Tensor floors = values.clone();
  Shape starts = {0};
  double relative_floor = parts.empty() ? 0 : Budget::kInFull;
  for (const Estimate& part : parts) {
    const int64_t count = part.value.numel();
    values.narrow(0, starts.back(), count)
        .copy_from(part.value.reshape({count}));
    if (part.budget.floor.defined())
      floors.narrow(0, starts.back(), count)
          .copy_from(part.budget.floor.reshape({count}));
    relative_floor = std::min(relative_floor, part.budget.relative_floor);
    starts.push_back(starts.back() + count);
  }
  const auto part_at = [starts](int64_t position) {
    return std::ranges::upper_bound(starts, position) - starts.begin() - 1;
  };
  Budget budget =
      Budget::by_element(relative_floor, [=](int64_t position, double enough) {
        const int64_t i = part_at(position);
        return i == std::ssize(parts)
                   ? Budget::kUnspecified
                   : parts[i].budget.at(position - starts[i], enough);
      });
  budget.floor = floors.reshape(shape);
  budget.alternatives = [=](int64_t position) {
    const int64_t i = part_at(position);
    return i == std::ssize(parts)
               ? Alternatives()
               : parts[i].budget.alternatives_at(position - starts[i]);
  };
  return {values.reshape(shape), dtype, budget};
}

Tensor position_map(const Shape& shape) {
  return Tensor::borrow(DType::kU8, shape, row_major_strides(shape), nullptr);
}

double Budget::at(int64_t position, double enough) const {
  if (is_exact()) return 0;
  compute({&position, 1}, {&enough, 1});
  return enough;
}

Estimate Estimate::reshape(Shape shape) const {
  Estimate result = *this;
  result.value = value.reshape(shape);
  if (budget.floor.defined()) {
    result.budget.floor = budget.floor.reshape(std::move(shape));
  }
  return result;
}

Estimate Estimate::move_axis(int64_t from, int64_t to) const {
  if (normalize_axis(from, value.rank()) == normalize_axis(to, value.rank())) {
    return *this;
  }
  Estimate result = *this;
  result.value = value.move_axis(from, to);
  if (budget.floor.defined()) {
    result.budget.floor = budget.floor.move_axis(from, to).contiguous();
  }
  if (budget.is_exact()) return result;
  const Tensor map = position_map(shape()).move_axis(from, to);
  result.budget.compute = [inner = budget, map](Positions positions,
                                                std::span<double> budgets) {
    compute_mapped(inner, map, positions, budgets);
  };
  result.budget.alternatives = [inner = budget, map](int64_t position) {
    return inner.alternatives_at(map.offset_of(position));
  };
  return result;
}

Alternatives Estimate::results_at(int64_t position) const {
  const double own = budget.at(position);
  if (own == Budget::kUndecided) return budget.alternatives_at(position);
  if (own == Budget::kZeroOrNan) return {{0}, {NAN}};
  if (own == Budget::kUnspecified) return {};
  return {{value.at(position), own}};
}

std::vector<double> broadcast_budgets(const Estimate& estimate,
                                      const Shape& shape, Positions positions) {
  if (estimate.budget.is_exact()) return std::vector<double>(positions.size());
  std::vector<double> budgets(positions.size(), Budget::kInFull);
  compute_mapped(estimate.budget, position_map(estimate.shape()).expand(shape),
                 positions, budgets);
  return budgets;
}

}  // namespace optape
