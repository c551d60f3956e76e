#pragma once

#include "generate/layouts.h"
#include "generate/profile.h"
#include "jobs/test/graph_facts.h"
#include "jobs/test/probe.h"
#include "jobs/test/quantised_input.h"
#include "jobs/test/subject.h"

// Makes the call that a probe stands for.

namespace optape {

// Sizes that change together, such as the K of both operands of a product.
struct Axis {
  SizeSlots members;
  int64_t example = 0;  // Its size there.
  int64_t base = 0;     // Its size in a probe that does not say.
  int64_t step = 1;     // The reference takes only multiples of this.

  // "x.shape[1]"
  std::string key() const;
  int64_t size_in(const Probe& probe) const;
};
using Axes = std::vector<Axis>;

struct Input {
  enum class Kind : uint8_t {
    kReal,
    kIndices,
    kOffsets,  // Where each segment of another tensor starts or ends.
    kOther,    // Its values are drawn from the example's.
  };

  std::string name;
  TensorValue example;
  Profile profile;
  InputUse facts;
  Kind kind = Kind::kOther;
  std::optional<SizeSlot> segmented =
      std::nullopt;  // The axis that offsets cut.
  bool is_weight = false;
  bool is_written = false;
  std::optional<QuantisedInput> quantised = std::nullopt;
};

// Narrower integers are data, such as quantised weights.
inline bool holds_counts(DType dtype) {
  return dtype == DType::kI64 || dtype == DType::kI32;
}

class InputMaker {
 public:
  // Throws UsageError for a pin that fits no input.
  InputMaker(const Subject& subject, ReferenceFacts facts, uint64_t seed);

  const std::vector<Input>& inputs() const { return inputs_; }
  const Input* find(const std::string& name) const;
  const ReferenceFacts& facts() const { return facts_; }
  const Pins& pins() const { return pins_; }
  // The type of the first float input, which `dtype` in a probe replaces.
  std::optional<DType> main_dtype() const;

  std::map<std::string, Shape> shapes_for(const Axes& axes,
                                          const Probe& probe) const;
  // Whether the probe's sizes force integers to repeat, or to be others than
  // the example's.
  bool is_forced(const Input& input, const Axes& axes,
                 const Probe& probe) const;
  // Throws InvalidCall where no valid values exist.
  Call forward_call(const Axes& axes, const Probe& probe) const;
  // The same call with a gradient for each float among its outputs.
  Call backward_call(Call call, const Outcome& forward,
                     const Probe& probe) const;

 private:
  using Shapes = std::map<std::string, Shape>;

  void classify(Input& input) const;
  // Whether the example's own values are valid among these shapes.
  bool fits(const Input& input, const Shapes& shapes) const;
  static int64_t bound_of(const Input& input, const Shapes& shapes);
  double share_of_counts(const Input& input, const Shapes& shapes) const;
  static Tensor draw_offsets(const Input& input, int64_t count, int64_t total,
                             uint64_t seed);
  static Tensor draw_indices(const Input& input, const Shapes& shapes,
                             const std::string& kind, uint64_t seed);
  Tensor draw_counts(const Input& input, const Shapes& shapes,
                     const std::string& kind, uint64_t seed) const;
  TensorValue make(const Input& input, const Shapes& shapes,
                   const Probe& probe) const;
  uint64_t seed_for(const std::string& name, const Probe& probe) const;

  const Subject& subject_;
  ReferenceFacts facts_;
  uint64_t seed_;
  std::vector<Input> inputs_;
  Pins pins_;
};

}  // namespace optape
