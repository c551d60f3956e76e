#include "ops/order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "core/error.h"
#include "kernels/parallel.h"
#include "ops/indexing.h"

namespace optape {
namespace {

template <typename Key>
class RowRanker {
 public:
  RowRanker(const Ordering& ordering, int64_t length)
      : ordering_(ordering), keys_(length), order_(length) {}

  Key* keys() { return keys_.data(); }

  std::span<const int64_t> rank() {
    std::iota(order_.begin(), order_.end(), 0);
    const auto end = order_.begin() + ordering_.count;
    std::partial_sort(order_.begin(), end, order_.end(),
                      [this](int64_t a, int64_t b) {
                        return precedes(a, b) || (a < b && !precedes(b, a));
                      });
    return {order_.begin(), end};
  }

  // Whether `choice` differs from the last ranking by ties alone.
  bool allows(Shape choice) const {
    Shape distinct = choice;
    std::ranges::sort(distinct);
    if (ordering_.stable || choice.empty() || distinct.front() < 0 ||
        distinct.back() >= std::ssize(keys_) ||
        std::ranges::adjacent_find(distinct) != distinct.end()) {
      return false;
    }
    const auto before = [this](int64_t a, int64_t b) { return precedes(a, b); };
    if (!ordering_.sorted) std::ranges::sort(choice, before);
    return std::equal(
        choice.begin(), choice.end(), order_.begin(),
        [&](int64_t a, int64_t b) { return !before(a, b) && !before(b, a); });
  }

 private:
  bool precedes(int64_t first, int64_t second) const {
    const Key a = keys_[first];
    const Key b = keys_[second];
    const bool a_is_nan = std::isnan(a);
    const bool b_is_nan = std::isnan(b);
    if (a_is_nan || b_is_nan) {
      return a_is_nan != b_is_nan &&
             a_is_nan == (ordering_.nan_first || ordering_.largest_first);
    }
    return ordering_.largest_first ? a > b : a < b;
  }

  Ordering ordering_;
  std::vector<Key> keys_;
  Shape order_;
};

template <typename Key>
void rank_all(const Tensor& rows, DType key_type, const Ordering& ordering,
              const Tensor& chosen, const Tensor& indices) {
  const int64_t length = rows.dim(1);
  const int64_t count = ordering.count;
  parallel_for(rows.dim(0), grain_for(length), [&](int64_t begin, int64_t end) {
    RowRanker<Key> ranker(ordering, length);
    Shape choice(count);
    for (int64_t row = begin; row < end; ++row) {
      rows.read(row * length, length, key_type, ranker.keys());
      std::span<const int64_t> ranking = ranker.rank();
      if (chosen.defined()) {
        chosen.read(row * count, count, DType::kI64, choice.data());
        if (ranker.allows(choice)) ranking = choice;
      }
      std::ranges::copy(ranking, indices.data<int64_t>() + row * count);
    }
  });
}

}  // namespace

Ranked rank_rows(const Tensor& rows, const Ordering& ordering,
                 const Tensor& chosen) {
  if (ordering.count < 0 || ordering.count > rows.dim(1)) {
    throw InvalidCall("cannot take {} elements from rows of {}", ordering.count,
                      rows.dim(1));
  }
  const Tensor indices =
      Tensor::empty(DType::kI64, {rows.dim(0), ordering.count});
  if (indices.numel() == 0)
    return {Tensor::empty(rows.dtype(), indices.shape()), indices};
  const Tensor choice =
      chosen.defined() && chosen.shape() == indices.shape() ? chosen : Tensor();
  if (rows.dtype() == DType::kU64) {
    rank_all<uint64_t>(rows, DType::kU64, ordering, choice, indices);
  } else if (is_integral(rows.dtype())) {
    rank_all<int64_t>(rows, DType::kI64, ordering, choice, indices);
  } else {
    rank_all<double>(rows, DType::kF64, ordering, choice, indices);
  }
  return {take(rows, positions_along(rows.shape(), 1, indices)), indices};
}

}  // namespace optape
