#pragma once

#include <functional>
#include <optional>

#include "core/result.h"

// Whether a call made the NaN or infinity in its outputs, or was handed it.

namespace optape {

struct InputFacts {
  int64_t nans = 0;
  bool has_partial_nan = false;  // In an input that has numbers too.
  bool has_infinity = false;
  bool is_given_nan = false;  // As a number, which the program meant.
  bool has_mask = false;      // A value that stands for minus infinity.
  bool has_padded_outputs = false;
};

// The lowest number of a float type, or -1e9.
bool stands_for_minus_infinity(double value);

// Of the inputs that are loaded, before the call has changed them.
InputFacts facts_of_inputs(const Call& call);

// The cause is kPassedOn; kInput where the call spreads a NaN that it was
// handed; or kUnknown where it made one. Making a mask is no finding.
std::optional<NonFinite> find_non_finite(
    const Outcome& outcome, const std::function<InputFacts()>& inputs);

// With all calls in order: leaves kInput only where no earlier call of the
// process explains it, and forgets infinities that no call made.
void trace_non_finite(std::vector<CallResult>& calls);

// "NaN arises here: result[2, 0] is the first of 3", and so on.
std::string describe(const NonFinite& found);

}  // namespace optape
