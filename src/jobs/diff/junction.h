#pragma once

#include "jobs/diff/distance.h"
#include "jobs/diff/plan.h"
#include "verify/verifier.h"

namespace optape {

// What two runs show at a junction.
struct Meeting {
  enum class Finding : uint8_t {
    kAgrees,
    kDisagrees,
    kQuantised,    // Only one run is, so they are not meant to agree.
    kOtherData,    // It would agree, but for a weight or other data.
    kUndecided,    // Rounding could explain too much.
    kNoReference,  // Neither run's calls have a formula.
    kDamaged,
  };

  Finding finding = Finding::kAgrees;
  std::string reason = {};
  Distance distance = {};
  double unit = 0;  // The coarser of the two types'.
  std::optional<double> ratio =
      std::nullopt;  // The worst error over its budget.
  std::optional<TokenPair> token = std::nullopt;  // The first that is outside.
  // How far the quantised run's value lies from what the other's calls give on
  // the same inputs, over its norm.
  std::optional<double> loss = std::nullopt;
  // For the map of tokens: how far each row lies apart, over its norm.
  std::vector<double> row_distances = {};
};

// The tensor of each run, the reference's first. Where rows are paired, those
// rows, in the order of the pieces.
std::array<Tensor, 2> values_at(const Plan& plan, const Junction& junction);

// Evaluates the reference run's calls on the other run's inputs, and judges the
// other run's value by that.
Meeting meet(const Plan& plan, const Junction& junction, Verifier& verifier);

}  // namespace optape
