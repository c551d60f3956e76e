#pragma once

#include "ops/attention.h"
#include "ops/lowering.h"

// Attention on operands of [tokens, heads, width], whose sequences lie end to
// end.

namespace optape {

// Picks the tokens of one sequence from an operand.
using Pick = std::function<Tensor(const Tensor&)>;

inline Pick run_of(int64_t start, int64_t count) {
  return [=](const Tensor& tensor) { return tensor.narrow(0, start, count); };
}

// Attends within one sequence. The operands are the call's `q` and `k` with
// this suffix, each joined to any `q_rope` or `k_rope`, and its `value`.
// Returns the output as [queries, heads, width], and the log-sum-exp as
// [queries, heads].
Attended attend(const Lowering& call, const std::string& suffix,
                const Pick& queries, const Pick& keys,
                const AttentionOptions& options);
// Puts the results of the sequences end to end.
Attended joined(const std::vector<Attended>& parts);
// Throws InvalidCall unless the lengths add up to so many tokens.
void require_total(const Shape& lengths, int64_t tokens, std::string_view what);

}  // namespace optape
