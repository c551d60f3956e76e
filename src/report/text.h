#pragma once

#include <string>

#include "core/result.h"

namespace optape {

// The summary, then each call that needs attention.
std::string results_as_text(const Results& results, bool uses_color);

// "44 pass, 1 fail, ..."
std::string counts_line(const Results& results, bool uses_color);
// "FAIL"
std::string verdict_label(Verdict verdict, bool uses_color);

std::string verdict_as_text(const CallResult& call, bool uses_color);

std::string notices_as_text(const std::vector<Notice>& notices);

}  // namespace optape
