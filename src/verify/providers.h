#pragma once

#include <optional>

#include "bindings/bindings.h"
#include "engines/torch/torch_worker.h"
#include "oracle/simulation.h"
#include "verify/judge.h"

// Where a call's reference comes from. Every job asks the same providers in the
// same order, which is the list at the end of providers.cc.

namespace optape {

struct ReferenceRequest {
  const Call& call;        // With its inputs loaded.
  const Outcome& outcome;  // The outputs that are to be judged.
  std::string device;      // Where they were computed.
  Evaluator evaluator;     // Its numerics are all that are declared.
  const Bindings& bindings;
  TorchWorker* worker;  // Null if no other process may be started.
  Effort effort = Effort::kUntilClear;
};

// Whether the outputs are a function's: what it returned, and whichever
// arguments it wrote. An operator's, or a --bind function's, come in order.
bool is_judged_as_function(const ReferenceRequest& request);

// A reference, or why there is none. An empty answer means "not my kind of
// call".
struct Answer {
  std::optional<Reference> reference;
  std::string reason;

  static Answer declined(std::string why) {
    return {std::nullopt, std::move(why)};
  }
};

// The reference of the first provider that has one, or else the reason of the
// last one that gave any. Throws InvalidCall if the call's arguments contradict
// each other, and Unavailable if a reference that the user named cannot run.
Answer find_reference(const ReferenceRequest& request);

}  // namespace optape
