#pragma once

#include "report/report_folder.h"
#include "tools/compile_trace/log/log_files.h"
#include "tools/compile_trace/pages/options.h"
#include "tools/compile_trace/pages/pages.h"

namespace optape {

// What the index of one log shows beside its Trace.
struct Contents {
  std::vector<Listing> listings;  // In the order of their first records.
  Words files;                    // At the top of the log's folder.
  StackWriter stacks;
  StackTree starts;
  StackTree strays;  // Of records that should have had a compile id.
};

// Reads a log once, and writes all of its files but the index, in tlparse's
// layout. `on_event` receives each of its Chromium events.
Contents write_log_pages(const LogFile& log, const TraceOptions& options,
                         ReportFolder& report, Trace& trace,
                         const std::function<void(Json&)>& on_event);

}  // namespace optape
