#pragma once

#include "core/call_json.h"
#include "jobs/diff/diff.h"

namespace optape {

// The modules in which two runs differ, depth first, for the page's template.
// Each has the worst figures of the modules within it.
Json module_tree(const Diff& diff);

// How far each token lies apart after each layer; empty if none does.
std::string token_map_svg(const Diff& diff);

}  // namespace optape
