#pragma once

#include <span>

#include "core/call.h"
#include "kernels/attention_tile.h"
#include "ops/attention.h"

namespace optape {

// The score of a key that a query cannot see.
inline constexpr double kHidden = -Budget::kInFull;

// The checked operands of one attention call, head by head. A "head" counts
// across all batch axes.
class AttentionProblem {
 public:
  AttentionProblem(const Tensor& q, const Tensor& k, const Tensor& v,
                   const AttentionOptions& options);

  const Shape& head_shape() const { return head_shape_; }
  int64_t query_count() const { return q_.dim(-2); }
  int64_t key_count() const { return k_.dim(-2); }
  int64_t value_width() const { return v_.dim(-1); }
  double scale() const { return scale_; }
  DType dtype() const { return dtype_; }

  Tensor queries(int64_t head) const { return q_.block(head, 2); }
  Tensor keys(int64_t head) const { return shared(k_, head); }
  Tensor values(int64_t head) const { return shared(v_, head); }

  Tensor mask(int64_t head) const {
    return mask_.defined() ? mask_.block(head, 2) : Tensor();
  }
  const KeyBand& band() const { return band_; }
  const std::optional<Rotation>& rotation() const { return options_.rotation; }
  // Whether a kernel may round the descaled keys, or values, to 16 bits.
  bool rounds_keys() const {
    return size_of(dtype_) == 2 && options_.descales[1].defined();
  }
  bool rounds_values() const {
    return size_of(dtype_) == 2 && options_.descales[2].defined();
  }
  double soft_cap() const { return options_.soft_cap; }

  // What is added to each scaled score of a query: -inf where a key is hidden.
  void read_bias(int64_t head, int64_t query, std::span<double> bias) const;

  // As Offload::run takes them.
  Arguments arguments() const;

 private:
  Tensor shared(const Tensor& heads, int64_t head) const;

  DType dtype_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  Tensor mask_;
  Shape head_shape_;
  double scale_;
  AttentionOptions options_;
  KeyBand band_;
};

}  // namespace optape
