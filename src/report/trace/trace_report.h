#pragma once

#include "report/html.h"
#include "report/report_folder.h"
#include "report/trace/options.h"
#include "trace/log_files.h"

namespace optape {

struct TraceFindings {
  std::string text;
  std::string json;
  std::vector<Notice> notices;
};

// Writes the pages of these logs, and the top index. `page` is that index as it
// would be without them; its results, if any, are joined to their compile ids.
// Throws Error for what --strict refuses.
TraceFindings write_trace_report(const std::vector<LogFile>& logs,
                                 const TraceOptions& options, IndexPage page,
                                 ReportFolder& report);

}  // namespace optape
