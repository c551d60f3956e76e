#pragma once

#include "jobs/diff/diff.h"
#include "jobs/diff/outline.h"

namespace optape {

// The first parameter that was equal on all ranks when a module read it, and is
// no longer so after an update.
std::optional<Difference> find_parted_replicas(
    const std::vector<const Outline*>& ranks);

}  // namespace optape
