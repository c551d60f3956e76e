#pragma once

#include "jobs/diff/diff.h"

namespace optape {

// Compares the ranks of one run with each other. Data that differ on most ranks
// are no finding.
Diff diff_ranks(const std::string& path, bool is_exact,
                const JudgingOptions& options, const Progress& progress);

}  // namespace optape
