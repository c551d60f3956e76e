#pragma once

#include <string>

#include "core/call.h"

namespace optape {

// A back end that takes over some core ops, while the evaluator computes the
// rest of a binding. It gets each in a standard form:
//
//   matmul      a [..., M, K], b [..., K, N] and addend [..., M, N] of one
//               batch shape; alpha and beta unless they are 1
//   softmax     x [rows, width]
//   the norms   x [rows, width], weight and bias [width], eps
//   attention   q [B, H, L, D], k [B, Hk, S, D], v [B, Hv, S, Dv],
//               mask [B, H, L, S], scale, and causal as the name of its corner
//   elementwise x, y and z of one shape, by the name of the function
class Offload {
 public:
  virtual ~Offload() = default;

  virtual bool has(std::string_view op) const = 0;
  // Whether its attention gives a log-sum-exp; and that of the last one.
  virtual bool gives_log_sum_exp() const = 0;
  virtual Tensor log_sum_exp() const = 0;

  // Whether its kernel for the op has a place for an optional argument.
  virtual bool takes(const std::string& op,
                     const std::string& argument) const = 0;

  // Undefined where it has no kernel for the op. Throws Unsupported where its
  // kernel cannot take these arguments.
  virtual Tensor run(const std::string& op, Arguments arguments,
                     DType dtype) = 0;
};

inline Argument argument_of(std::string name, const Tensor& tensor) {
  return {std::move(name), {TensorValue::of(tensor)}};
}

}  // namespace optape
