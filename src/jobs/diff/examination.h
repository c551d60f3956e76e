#pragma once

#include <array>

#include "jobs/diff/junction.h"
#include "verify/verifier.h"

// What one link of two runs shows by itself. Arrays of two are for A and B.

namespace optape {

// An argument or an output, on the sides that have it.
struct Compared {
  std::string name;
  std::array<uint64_t, 2> storages = {};
  std::array<DType, 2> dtypes = {DType::kOpaque, DType::kOpaque};
  bool is_tensor = false;
  std::optional<Distance> distance = std::nullopt;
  std::string change = {};  // "1e-05 against 1e-06", for what is no tensor.
};

struct Examination {
  // A call is judged unless it is identical to its counterpart.
  std::array<std::optional<CallResult>, 2> calls;
  std::vector<Compared> inputs;
  std::vector<Compared> outputs;
  std::string substitute;  // What B does instead, as in "calls aten.cos".
  double unit = 0;         // The coarsest rounding that either call may do.
  // Of a junction, or of a pair with a substitute whose outputs differ.
  std::optional<Meeting> meeting;
  bool is_collective = false;

  bool has_identical_inputs() const;
  bool has_identical_outputs() const;
  // The largest relative distance.
  double input_distance() const;
};

Examination examine(const Plan& plan, const Link& link, Verifier& verifier,
                    Ruler& ruler);

}  // namespace optape
