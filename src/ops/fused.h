#pragma once

#include "ops/attention.h"

// Steps that the fused kernels of several vocabularies share. Each computes in
// f32 at least, and may store an intermediate in the type of its input.

namespace optape {

// silu(a) * b, for the halves of the last axis.
Estimate swiglu(const Evaluator& evaluator, const Estimate& x);

// x * cos + [-x2, x1] * sin, for the halves of the last axis.
Estimate rope(const Evaluator& evaluator, const Estimate& x, const Tensor& cos,
              const Tensor& sin);

// The nearest i8, or the end of their range.
Estimate to_int8(const Evaluator& evaluator, const Estimate& x);

struct Quantized {
  Estimate values;
  Estimate scales;  // Without the last axis: its largest magnitude over 127.
};
Quantized quantize_rows(const Evaluator& evaluator, const Estimate& x);

// Kernels differ in the log-sum-exp of a query that sees no key.
Estimate unspecified_without_keys(const Estimate& log_sum_exp);

// Attention over the keys of both. Outputs are [..., D], and log-sum-exps
// [...], to this base. A row that neither gave a key is unspecified.
Attended merge_attention(const Evaluator& evaluator, const Attended& a,
                         const Attended& b, double base);

// Attention in which each head has one more score, which has a share of the
// softmax and no value. `sinks` is [H].
Attended with_sinks(const Evaluator& evaluator, const Attended& attended,
                    const Tensor& sinks);

}  // namespace optape
