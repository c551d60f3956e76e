#pragma once

#include <string>

#include "core/result.h"

namespace optape {

// A test case for each call, and a failed one for each problem of the source.
// It has failures or errors exactly when `gate` does not accept the results.
std::string results_as_junit(const Results& results, const Gate& gate);

}  // namespace optape
