#pragma once

#include <string>

#include "core/file.h"
#include "core/result.h"

namespace optape {

// One page that needs no other file and no network.
std::string results_as_html(const Results& results);

// Whether a file is such a page, and so may be replaced.
bool is_html_report(const Path& path);

}  // namespace optape
