#pragma once

#include "tools/compile_trace/pages/pages.h"

namespace optape {

// The section of the index that lists vLLM's pieces by compile range. Empty for
// a log that vLLM did not write.
std::string vllm_summary_html(const Trace& trace,
                              const std::vector<Listing>& listings);

// A line for each range.
Words vllm_summary_lines(const Trace& trace);

// Null for a log that vLLM did not write.
Json vllm_summary_json(const Trace& trace);

}  // namespace optape
