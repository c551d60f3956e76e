#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/call.h"
#include "oracle/noise.h"

namespace optape {

using Tensors = std::vector<Tensor>;

// What PyTorch does for operators that the oracle does not know.
class OperatorLibrary {
 public:
  virtual ~OperatorLibrary() = default;

  // The call as simpler operators, or null. Its inputs are the call's leaves.
  virtual const Graph* decompose(const Call& call) = 0;
  // Runs a call whose floats are all f64. Throws Unsupported.
  virtual Tensors run(const Call& call) = 0;
};

// What is known of the kernel under test. It holds for every run of a graph.
struct Conditions {
  Numerics numerics;
  std::string device = "cpu";
  bool has_f64_output = false;
  // A 16-bit type to which the kernel may round the operands of a product,
  // though the reference does not.
  std::optional<DType> narrow = std::nullopt;
  // It may round every other intermediate result so, too.
  bool narrows_intermediates = false;
  // It was written by hand, and may use formulas that cancel near zero.
  bool allows_rewrites = false;
  // Some input holds codes, so the kernel may be one that quantises
  // activations.
  bool has_codes = false;
  // How many of Inductor's random numbers come from one Philox counter.
  int64_t random_lanes = 1;
  OperatorLibrary* library = nullptr;

  bool is_on_cpu() const { return device.starts_with("cpu"); }
  bool is_on_cuda() const { return device.starts_with("cuda"); }
};

// The results of the steps at which a graph jumps: comparisons, maxima's
// indices, floors. One run can record them, and another follow them.
class Choices {
 public:
  enum class Use : uint8_t { kIgnore, kRecord, kFollow };

  Tensor pass(const Tensor& made) {
    if (use_ == Use::kRecord) recorded_.push_back(made);
    if (use_ != Use::kFollow || next_ >= recorded_.size()) return made;
    const Tensor& chosen = recorded_[next_++];
    return chosen.shape() == made.shape() ? chosen : made;
  }

  void set_use(Use use) { use_ = use; }
  bool empty() const { return recorded_.empty(); }

 private:
  Use use_ = Use::kIgnore;
  Tensors recorded_;
  size_t next_ = 0;
};

// One evaluation of a graph.
struct GraphRun {
  const Conditions& conditions;
  std::optional<Noise> noise = std::nullopt;  // Without it, the run is exact.
  Choices choices = {};

  double operations = 0;
  bool has_overflowed = false;
  bool has_run_pytorch = false;  // Some value came from its float64 kernel.
  Numerics relevant = {};  // The settings that would change this graph's noise.
};

}  // namespace optape
