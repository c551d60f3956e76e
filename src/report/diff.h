#pragma once

#include <string>

#include "jobs/diff/diff.h"

namespace optape {

std::string diff_as_text(const Diff& diff);
std::string diff_as_json(const Diff& diff);
std::string diff_as_html(const Diff& diff);

// Each difference as a failed call, for JUnit.
Results diff_as_results(const Diff& diff);

}  // namespace optape
