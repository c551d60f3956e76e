#pragma once

#include <functional>

#include "core/call.h"
#include "core/text.h"

namespace optape {

// Tries a variant of the call, and makes it the call if it still fails.
using Offer = std::function<bool(Call)>;

// These return what the failure turned out to need. `call` follows the offers.
Words drop_options(const Call& call, const Offer& offer);
Words simplify_layouts(const Call& call, const Offer& offer);
Words simplify_values(const Call& call, const Offer& offer);

}  // namespace optape
