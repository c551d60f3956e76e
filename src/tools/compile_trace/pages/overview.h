#pragma once

#include "tools/compile_trace/pages/log_pages.h"
#include "tools/compile_trace/pages/summary.h"

namespace optape {

// The part of an index page that is about compiling. `contents` is that of the
// only log; on the page above several logs it has only the files there.
// `has_calls` says that the page also lists the calls of a tape.
std::string overview_html(const TraceSummary& summary, const Contents& contents,
                          bool is_above_logs, bool has_calls);

}  // namespace optape
