#pragma once

#include "ops/attention.h"

namespace optape {

// How sequences of unequal length lie in the operands of attention. Each is of
// integers, or undefined.
struct Sequences {
  // [B + 1]: the sequences follow each other in a q of [H, total, D].
  Tensor query_starts;
  Tensor key_starts;   // The same for k and v.
  Tensor key_lengths;  // [B]: only so many keys of each count.
  // [B, pages]: k and v are [all pages, Hk, page size, D].
  Tensor page_table;
  Tensor masks = {};  // Not integers: each one's [queries, keys], end to end.
};

// Attention within each sequence. Rows of q that belong to none are
// unspecified.
Attended attention_of_sequences(const Evaluator& evaluator, const Tensor& q,
                                const Tensor& k, const Tensor& v,
                                const AttentionOptions& options,
                                const Sequences& sequences);

}  // namespace optape
