#pragma once

#include <array>
#include <optional>

#include "ops/estimate.h"
#include "ops/rotation.h"

namespace optape {

// Which corner the diagonal of a causal mask starts from, where queries and
// keys differ in number.
enum class Causal : uint8_t { kNone, kTopLeft, kBottomRight };

struct AttentionOptions {
  std::optional<double> scale;  // By default 1 / sqrt(D).
  Causal causal = Causal::kNone;
  // Broadcast to [..., H, L, S]. Bool keeps where true; a float is added.
  Tensor mask = {};
  // How many keys before and after its diagonal a query sees; negative is all.
  // Unless `causal` is kTopLeft, the diagonal ends in the bottom right corner.
  int64_t window_left = -1;
  int64_t window_right = -1;
  double soft_cap = 0;  // If not 0, a score s becomes cap * tanh(s / cap).
  // [H], or undefined. The score of key j for query i gains slope * (j - i).
  Tensor alibi_slopes = {};
  std::optional<Rotation> rotation = std::nullopt;
  // What q, k and v are multiplied by, where they are stored in 8 bits. Each is
  // undefined, or broadcasts to [..., Hk].
  std::array<Tensor, 3> descales = {};
};

struct Attended {
  Estimate output;       // [..., H, L, Dv]
  Estimate log_sum_exp;  // [..., H, L], to base e.
};

// softmax(scale * q k^T + mask) v for q [..., H, L, D], k [..., Hk, S, D] and
// v [..., Hv, S, Dv]. Consecutive query heads share a key or value head. A row
// with no visible key gives zeros, and may give NaN.
Attended attention(const Evaluator& evaluator, const Tensor& q, const Tensor& k,
                   const Tensor& v, const AttentionOptions& options);

}  // namespace optape
