#include "jobs/diff/invariance.h"

#include <algorithm>

#include "jobs/diff/junction.h"
#include "jobs/diff/slice.h"

namespace optape {
namespace {

using Extents = std::array<std::array<int64_t, 2>, 2>;

bool differ(const Tensor& a, const Tensor& b) {
  return !distance_between(a, b).is_identical;
}

// Narrows the outputs of two calls to one token, by the axes whose sizes follow
// those of the passes. Returns false if another axis differs.
bool narrow_to(const TokenPair& token, const Extents& extents,
               std::array<Tensor, 2>& outputs) {
  if (outputs[0].rank() != outputs[1].rank()) return false;
  for (int64_t axis = 0; axis < outputs[0].rank(); ++axis) {
    const std::array sizes = {outputs[0].dim(axis), outputs[1].dim(axis)};
    if (sizes[0] == sizes[1]) continue;
    std::array<int64_t, 2> places = {};
    if (sizes == std::array{extents[0][0] * extents[0][1],
                            extents[1][0] * extents[1][1]}) {
      for (const size_t role : {0, 1})
        places.at(role) = token.batch_places.at(role) * extents.at(role)[1] +
                          token.time_places.at(role);
    } else if (sizes == std::array{extents[0][0], extents[1][0]}) {
      places = token.batch_places;
    } else if (sizes == std::array{extents[0][1], extents[1][1]}) {
      places = token.time_places;
    } else {
      return false;
    }
    for (const size_t role : {0, 1})
      outputs.at(role) = outputs.at(role).narrow(axis, places.at(role), 1);
  }
  return true;
}

Tensor first_output(const Outline& outline, int64_t entry) {
  if (outline.entries[entry].write_count == 0) return {};
  TensorValue tensor = outline.tensor(outline.entries[entry].first_write);
  return tensor.region.empty() && is_float(tensor.dtype) ? loaded(tensor)
                                                         : Tensor();
}

}  // namespace

Variance first_variance(const Plan& plan, const Junction& junction) {
  const std::array<Tensor, 2> values = values_at(plan, junction);
  Junction narrowed = junction;
  Variance found{};
  int64_t row = 0;
  bool is_found = false;
  for (const Piece& piece : junction.pieces) {
    for (const TokenPair& token : piece.tokens) {
      if (differ(values[0].select(0, row), values[1].select(0, row)) &&
          (!is_found || token.position < found.token.position)) {
        is_found = true;
        found.token = token;
        narrowed.pieces = {piece};
      }
      ++row;
    }
  }
  plan.trace(narrowed);
  const std::array sides = {plan.reference, 1 - plan.reference};
  const Outline& own = *plan.outlines.at(sides[0]);
  const Outline& other = *plan.outlines.at(sides[1]);
  // A decode step also leads back to the earlier steps that filled its cache.
  Shape others = narrowed.behind.at(sides[1]);
  std::erase_if(others, [&, last = others.empty() ? 0 : others.back()](
                            int64_t entry) {
    return other.entries[entry].module_call != other.entries[last].module_call;
  });
  auto next = others.begin();
  for (const int64_t entry : narrowed.behind.at(sides[0])) {
    const std::string family = family_of(own.call(entry).op);
    const auto match = std::find_if(next, others.end(), [&](int64_t candidate) {
      return other.entries[candidate].module == own.entries[entry].module &&
             family_of(other.call(candidate).op) == family;
    });
    if (match == others.end()) continue;
    next = match + 1;
    std::array outputs = {first_output(own, entry),
                          first_output(other, *match)};
    if (outputs[0].defined() && outputs[1].defined() &&
        narrow_to(found.token, {junction.extent, narrowed.pieces[0].extent},
                  outputs) &&
        differ(outputs[0], outputs[1])) {
      found.calls.at(sides[0]) = entry;
      found.calls.at(sides[1]) = *match;
      break;
    }
  }
  return found;
}

}  // namespace optape
