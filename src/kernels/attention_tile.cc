// Queries lie across the lanes of a panel, and keys down it. The scores k q^T
// are then a panel as they stand for v^T p, and no sum or maximum crosses
// lanes.

#include "kernels/attention_tile.h"

#include <utility>

#include "kernels/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention_tile.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace optape::HWY_NAMESPACE {
namespace {

template <typename T>
class TileAttention {
 public:
  explicit TileAttention(const AttentionTile& tile)
      : tile_(tile),
        queries_(tile.end_query - tile.first_query),
        panels_(round_up(queries_, kWidth) / kWidth),
        padded_values_(round_up(tile.value_width, kLanes<T>)),
        outputs_(tile.magnitudes.data != nullptr
                     ? padded_values_ + tile.value_width
                     : tile.value_width),
        k_stride_(round_up(tile.key_width, kLanes<T>) + kLanes<T>),
        v_stride_(round_up(outputs_, kLanes<T>) + kLanes<T>) {
    const int64_t state = panels_ * kWidth * (tile.key_width + outputs_ + 2);
    q_ = scratch<T>(Scratch::kOperands,
                    state + kKeys * (k_stride_ + v_stride_ + 2 * kWidth));
    sums_ = q_ + panels_ * kWidth * tile.key_width;
    totals_ = sums_ + panels_ * kWidth * outputs_;
    largest_ = totals_ + panels_ * kWidth;
    k_ = q_ + state;
    v_ = k_ + kKeys * k_stride_;
    scores_ = v_ + kKeys * v_stride_;
    bias_ = scores_ + kKeys * kWidth;
  }

  void run() {
    pack_panels(tile_.q.from(tile_.first_query, 0).transposed(),
                tile_.key_width, queries_, q_, kWidth * tile_.key_width);
    std::fill(sums_, largest_, T{0});
    std::fill(largest_, k_, kHidden<T>);
    const int64_t end = tile_.band.end(tile_.end_query - 1);
    // Blocks start at the same keys however the queries are divided.
    for (int64_t block = tile_.band.first(tile_.first_query) / kKeys * kKeys;
         block < end; block += kKeys) {
      const int64_t count = std::min(kKeys, end - block);
      load_block(block, count);
      for (int64_t panel = 0; panel < panels_; ++panel)
        attend(panel, block, block + count);
    }
    for (int64_t panel = 0; panel < panels_; ++panel) finish(panel);
  }

 private:
  static constexpr int64_t kWidth = kPanelWidth<T>;
  static constexpr int64_t kKeys = 16 * kPanelRows;

  void load_block(int64_t block, int64_t count) {
    load_rows(tile_.k.from(block, 0), count, tile_.key_width, k_, k_stride_);
    load_rows(tile_.v.from(block, 0), count, tile_.value_width, v_, v_stride_);
    if (tile_.magnitudes.data == nullptr) return;
    for (T* row = v_; row != v_ + count * v_stride_; row += v_stride_) {
      for (int64_t i = 0; i < padded_values_; i += kLanes<T>) {
        store<T>(hn::IfThenElseZero(hn::IsFinite(load(row + i)),
                                    hn::Abs(load(row + i))),
                 row + padded_values_ + i);
      }
    }
  }

  void attend(int64_t panel, int64_t block, int64_t block_end) {
    const int64_t query = tile_.first_query + panel * kWidth;
    const int64_t width = std::min(kWidth, tile_.end_query - query);
    const int64_t vectors = round_up(width, kLanes<T>) / kLanes<T>;
    const int64_t key = std::max(block, tile_.band.first(query));
    const int64_t keys =
        std::min(block_end, tile_.band.end(query + width - 1)) - key;
    if (keys <= 0) return;
    for (int64_t i = 0; i < keys; i += kPanelRows) {
      multiply_panel<T>(std::min(kPanelRows, keys - i), vectors,
                        {k_ + (key - block + i) * k_stride_, k_stride_, 1,
                         q_ + panel * kWidth * tile_.key_width, tile_.key_width,
                         scores_ + i * kWidth, kWidth, false});
    }
    if (tile_.mask.data != nullptr)
      pack_panels(tile_.mask.from(query, key).transposed(), keys, width, bias_,
                  0);
    T* const sums = sums_ + panel * kWidth * outputs_;
    for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
      const bool is_plain =
          tile_.mask.data == nullptr && tile_.soft_cap == 0 &&
          tile_.band.first(query + lane + kLanes<T> - 1) <= key &&
          tile_.band.end(query + lane) >= key + keys;
      const Vec<T> largest = is_plain
                                 ? score<true>(lane, keys, 0)
                                 : score<false>(lane, keys, key - query - lane);
      weigh(panel * kWidth + lane, lane, keys, largest, sums);
    }
    for (int64_t i = 0; i < outputs_; i += kPanelRows) {
      multiply_panel<T>(std::min(kPanelRows, outputs_ - i), vectors,
                        {v_ + (key - block) * v_stride_ + i, 1, v_stride_,
                         scores_, keys, sums + i * kWidth, kWidth, true});
    }
  }

  // Scales and masks one vector of each row of products, and returns the
  // largest. `offset` is key - query for the first of each.
  template <bool kIsPlain>
  Vec<T> score(int64_t lane, int64_t keys, int64_t offset) {
    const Vec<T> hidden = splat(kHidden<T>);
    const Vec<T> scale = splat(static_cast<T>(tile_.scale));
    const auto cap = static_cast<T>(tile_.soft_cap);
    const Vec<T> lowest = splat(static_cast<T>(tile_.band.lowest - offset));
    const Vec<T> highest = splat(static_cast<T>(tile_.band.highest - offset));
    Vec<T> distance = hn::Neg(hn::Iota(Tag<T>(), 0));
    // Two in turn, so that neither waits for its last step.
    Vec<T> largest = hidden;
    Vec<T> other = hidden;
#pragma GCC unroll 2
    for (int64_t at = lane; at < keys * kWidth; at += kWidth) {
      Vec<T> value = hn::Mul(load(scores_ + at), scale);
      if constexpr (!kIsPlain) {
        if (cap != 0)
          value = hn::Mul(splat(cap),
                          hyperbolic_tangent<T>(hn::Div(value, splat(cap))));
        if (tile_.mask.data != nullptr) {
          const Vec<T> bias = load(bias_ + at);
          value = tile_.mask.dtype == DType::kBool
                      ? hn::IfThenElse(hn::Eq(bias, splat<T>(0)), hidden, value)
                      : hn::IfThenElse(hn::Eq(bias, hidden), hidden,
                                       hn::Add(value, bias));
        }
        value = hn::IfThenElse(
            hn::Or(hn::Lt(distance, lowest), hn::Gt(distance, highest)), hidden,
            value);
        distance = hn::Add(distance, splat<T>(1));
      }
      store<T>(value, scores_ + at);
      // Whatever this makes of a NaN, its power is NaN.
      largest = std::exchange(other, hn::Max(value, largest));
    }
    return hn::Max(largest, other);
  }

  // Turns scores into powers, relative to the largest score so far.
  void weigh(int64_t at, int64_t lane, int64_t keys, Vec<T> largest, T* sums) {
    const Vec<T> former = load(largest_ + at);
    largest = hn::Max(largest, former);
    store<T>(largest, largest_ + at);
    const Vec<T> shift =
        hn::IfThenZeroElse(hn::Eq(largest, splat(kHidden<T>)), largest);
    Vec<T> total = splat<T>(0);
#pragma GCC unroll 2
    for (T* row = scores_ + lane; row < scores_ + keys * kWidth;
         row += kWidth) {
      const Vec<T> power = exponential<T>(hn::Sub(load(row), shift));
      store<T>(power, row);
      total = hn::Add(total, power);
    }
    const Vec<T> decay = exponential<T>(hn::Sub(former, shift));
    store<T>(hn::MulAdd(load(totals_ + at), decay, total), totals_ + at);
    if (hn::AllTrue(Tag<T>(), hn::Eq(former, largest))) return;
    for (T* row = sums + lane; row < sums + outputs_ * kWidth; row += kWidth)
      store<T>(hn::Mul(load(row), decay), row);
  }

  void finish(int64_t panel) {
    const int64_t query = tile_.first_query + panel * kWidth;
    const int64_t width = std::min(kWidth, tile_.end_query - query);
    T* const sums = sums_ + panel * kWidth * outputs_;
    const T* const totals = totals_ + panel * kWidth;
    for (int64_t lane = 0; lane < width; lane += kLanes<T>) {
      const auto is_blind = hn::Eq(load(totals + lane), splat<T>(0));
      const Vec<T> inverse = hn::Div(splat<T>(1), load(totals + lane));
      for (T* row = sums + lane; row < sums + outputs_ * kWidth; row += kWidth)
        store<T>(hn::IfThenZeroElse(is_blind, hn::Mul(load(row), inverse)),
                 row);
    }
    for (int64_t i = 0; i < width; ++i) {
      tile_.log_sum_exp[query + i] = largest_[panel * kWidth + i] +
                                     std::log(static_cast<double>(totals[i]));
    }
    write(sums, width, tile_.output.from(query, 0));
    if (tile_.magnitudes.data != nullptr)
      write(sums + padded_values_ * kWidth, width,
            tile_.magnitudes.from(query, 0));
  }

  void write(T* sums, int64_t queries, const Matrix& target) {
    const Matrix by_query{reinterpret_cast<std::byte*>(sums), kDTypeOf<T>,
                          sizeof(T), 1, kWidth};
    for (int64_t j = 0; j < tile_.value_width; j += kWidth) {
      const int64_t count = std::min(kWidth, tile_.value_width - j);
      pack_panels(by_query.from(0, j), queries, count, scores_, 0);
      for (int64_t i = 0; i < queries; ++i) {
        T* const row = reinterpret_cast<T*>(target.at(i, j));
        int64_t at = 0;
        for (; at + kLanes<T> <= count; at += kLanes<T>)
          store<T>(load(scores_ + i * kWidth + at), row + at);
        for (; at < count; ++at) row[at] = scores_[i * kWidth + at];
      }
    }
  }

  const AttentionTile& tile_;
  const int64_t queries_;
  const int64_t panels_;
  const int64_t padded_values_;
  const int64_t outputs_;  // The values, and then their magnitudes.
  const int64_t k_stride_;
  const int64_t v_stride_;
  // For each panel of queries.
  T* q_;
  T* sums_;
  T* totals_;
  T* largest_;
  // For one block of keys.
  T* k_;
  T* v_;
  T* scores_;
  T* bias_;
};

}  // namespace

void attend_on_target(const AttentionTile& tile) {
  tile.output.dtype == DType::kF64 ? TileAttention<double>(tile).run()
                                   : TileAttention<float>(tile).run();
}

}  // namespace optape::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace optape {

HWY_EXPORT(attend_on_target);

void attend_tile(const AttentionTile& tile) {
  HWY_DYNAMIC_DISPATCH(attend_on_target)(tile);
}

}  // namespace optape
#endif
