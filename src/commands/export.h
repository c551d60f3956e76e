#pragma once

#include "jobs/export/calls.h"

namespace optape {

// Says how many of `noun` went to `output`, and returns the exit status.
int announce_export(const Exported& exported, std::string_view noun,
                    const std::string& output);

}  // namespace optape
