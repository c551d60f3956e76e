#pragma once

#include "core/text.h"
#include "ops/lowering.h"

// Nothing declares the outputs of a function: they are what it returned, and
// whichever arguments it should have changed or did change.

namespace optape {

// The leaves of the results, without None.
Arguments returned_by(const Outcome& outcome);

// The leaves of the arguments that were passed, as the call left them.
Arguments arguments_after(const Call& call, const Outcome& outcome);

// For a function that returns nothing: the arguments that are its outputs.
Words output_arguments(const Call& call);

struct Pairing {
  Estimates expected;
  Arguments actual;  // Any beyond `expected` have no reference.
  Words unrecorded;  // The writes that the outcome cannot show.
};

// An argument that no estimate is written to has to keep its value.
Pairing pair_outputs(const Call& call, const Estimates& estimates,
                     const Outcome& outcome);

}  // namespace optape
