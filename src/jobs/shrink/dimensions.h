#pragma once

#include "jobs/shrink/cutting.h"
#include "verify/verifier.h"

namespace optape {

// Sizes that have to change together, such as the K of both operands.
struct Dimension {
  std::string name;
  SizeSlots slots;
};

// Tells valid variants of one call from the rest, by its reference.
class Validity {
 public:
  Validity(Verifier& verifier, const Call& original);

  // The cut, with its indices wrapped if it needs that. Nothing if invalid.
  std::optional<Call> cut(const Call& call, const SizeSlots& slots,
                          int64_t start, int64_t length);
  bool accepts(const Call& call);

  // Found by trying, since sizes that are equal need not be related.
  std::vector<Dimension> dimensions_of(Call call,
                                       const std::function<bool()>& is_over);

 private:
  std::optional<std::vector<Shape>> output_shapes(const Call& call);
  bool can_shorten(Call& call, const SizeSlots& slots);
  std::string name_of(Call& call, const SizeSlots& slots);

  Verifier& verifier_;
  bool has_reference_ = false;
  // The arguments that receive an output, and its number.
  std::vector<std::pair<std::string, size_t>> buffers_;
  OpSizes original_sizes_;
  OpSizes sizes_;  // Of the last call that was evaluated.
};

}  // namespace optape
