#pragma once

#include "core/call.h"

namespace optape {

// Whether two compiled regions compute the same, types and devices aside. True
// where either call has no graph. Throws DamagedData.
bool have_same_graph(const Call& a, const Call& b);

}  // namespace optape
