#pragma once

#include "core/call.h"
#include "core/text.h"
#include "ops/codes.h"

namespace optape {

// An input that holds codes, scales or zero points. Not every number is valid
// there, and the numbers that find bugs are others than for ordinary data.
class QuantisedInput {
 public:
  // Nothing for any other input. `arguments` are all of the example's, with the
  // attributes of its core op.
  static std::optional<QuantisedInput> of(const std::string& name,
                                          const TensorValue& example,
                                          const Arguments& arguments);

  // The values of a probe's `NAME.values` that it has.
  Words recipes() const;
  // Undefined where the recipe is none of those, and the example's own
  // distribution will do.
  Tensor draw(const Shape& shape, const std::string& recipe,
              uint64_t seed) const;

 private:
  enum class Role : uint8_t { kCodes, kBlocks, kScales };

  QuantisedInput(Role role, DType stored, Tensor example)
      : role_(role), stored_(stored), example_(std::move(example)) {}

  static std::optional<QuantisedInput> of_integers(const Tensor& example,
                                                   std::optional<DType> format);
  Tensor draw_codes(const Shape& shape, bool only_ends, uint64_t seed) const;
  Tensor draw_blocks(Shape shape, const std::string& recipe,
                     uint64_t seed) const;

  Role role_;
  DType stored_;
  Tensor example_;  // In its format, with blocks along its last axis.
  CodeRange range_ = {};
  bool is_transposed_ = false;  // Its blocks run down its columns.
};

}  // namespace optape
