#pragma once

#include "sources/source.h"

namespace optape {

// A root of level-10 dumps, or one call's folder; null if it has no calls. The
// calls of `tape`, if any, follow, less those that were exported to the root.
std::unique_ptr<Source> open_dumps(const Path& folder,
                                   std::unique_ptr<Source> tape);

// Constructors and plans compute nothing, and are the context of later methods.
// Returns "__init__" or "plan" for those, and else nothing.
std::string context_role(std::string_view function);

}  // namespace optape
