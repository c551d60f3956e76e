#pragma once

#include <string>
#include <vector>

#include "core/result.h"
#include "core/text.h"

// What `optape bench` found, for the text and the page alike.

namespace optape {

// The headings, and then a row for each timed call.
std::vector<Words> timing_table(const Results& results);

// "Timed on 2 threads, with warm caches." and any ceilings.
std::string sampling_sentence(const Sampling& sampling);

// The shortest replay of each call over the duration that its source gives.
std::string durations_svg(const Results& results);

// Rate over arithmetic intensity, under the host's ceilings. Empty without
// them.
std::string roofline_svg(const Results& results);

}  // namespace optape
