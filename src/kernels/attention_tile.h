#pragma once

#include <algorithm>

#include "kernels/matrix.h"

namespace optape {

// The keys that each query sees, as a band about a diagonal.
struct KeyBand {
  static constexpr int64_t kUnlimited = int64_t{1} << 60;

  int64_t keys = 0;
  int64_t lowest = -kUnlimited;  // Of key - query.
  int64_t highest = kUnlimited;

  int64_t first(int64_t query) const {
    return std::clamp<int64_t>(query + lowest, 0, keys);
  }
  int64_t end(int64_t query) const {
    return std::clamp<int64_t>(query + highest + 1, first(query), keys);
  }
};

// Some queries of one head. Rows of the matrices count from the head's first.
struct AttentionTile {
  Matrix q;
  Matrix k;
  Matrix v;
  Matrix mask;  // Or no data. Bool keeps where true; a float is added.
  int64_t first_query;
  int64_t end_query;
  int64_t key_width;
  int64_t value_width;
  KeyBand band;
  double scale;
  double soft_cap;  // 0 for none.

  Matrix output;  // f32 or f64, which is also the arithmetic. Contiguous rows.
  Matrix magnitudes;    // Or no data: the same for the finite |v|.
  double* log_sum_exp;  // By query.
};

// Online softmax over blocks of keys, in memory that does not grow with their
// number. A query that sees no key gets zeros, and a log-sum-exp of -inf.
void attend_tile(const AttentionTile& tile);

}  // namespace optape
