#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/call.h"
#include "ops/estimate.h"

namespace optape {

// A binding's view of a call. It remembers which arguments were read, so that
// an option that the binding does not model can never be silently ignored.
// Accessors throw Unsupported where an argument is not of the kind asked for.
class Lowering {
 public:
  // `judged` are the outputs under judgement, if any.
  Lowering(const Call& call, const Evaluator& evaluator,
           const Arguments& judged);

  const Call& call() const { return call_; }
  const Evaluator& evaluator() const { return evaluator_; }

  // Whether the argument is there and is not None.
  bool has(std::string_view name) const;
  const Value& value(std::string_view name) const;
  // Marks arguments that do not affect the values.
  void ignore(std::initializer_list<std::string_view> names) const;

  // Without its elements, which need not have been stored.
  const TensorValue& layout(std::string_view name) const;
  // The same for the shape alone. Throws InvalidCall if it is no tensor.
  const Shape& shape(std::string_view name) const;
  // A number counts as a tensor of rank 0.
  Tensor tensor(std::string_view name) const;
  Tensor optional_tensor(std::string_view name) const;
  // None becomes an undefined tensor.
  std::vector<Tensor> tensors(std::string_view name) const;

  double real(std::string_view name) const;
  double real(std::string_view name, double otherwise) const;
  std::optional<double> optional_real(std::string_view name) const;
  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t otherwise) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  // One integer counts as a list of one.
  Shape integers(std::string_view name, Shape otherwise = {}) const;
  std::string text(std::string_view name, std::string otherwise) const;
  std::optional<DType> dtype(std::string_view name) const;

  // The kernel's own output, which an operator reads where several answers are
  // right, as with ties in a sort. It is undefined if no kernel is being
  // judged.
  Tensor judged(size_t output) const;
  // Whether the outputs under judgement come from a CPU. Some of PyTorch's
  // kernels there keep intermediates in 16 bits, which is allowed only there.
  bool ran_on_cpu() const;
  // Whether they come from PyTorch's CUDA kernels, which ROCm shares.
  bool ran_on_cuda() const;
  // The type that the program gave its first result, where it is on record.
  std::optional<DType> recorded_dtype() const;

  // Throws Unsupported if an argument other than None was never read.
  void require_all_read() const;

 private:
  [[noreturn]] void reject(std::string_view name) const;

  const Call& call_;
  Evaluator evaluator_;
  const Arguments& judged_;
  mutable std::vector<bool> read_;
};

// One estimate for each output, in the order of Outcome::outputs().
using Estimates = std::vector<Estimate>;
// The values as a kernel would store them.
Outcome outcome_of(const Estimates& estimates);

using Binding = std::function<Estimates(const Lowering&)>;
using BindingTable = std::map<std::string, Binding, std::less<>>;

}  // namespace optape
