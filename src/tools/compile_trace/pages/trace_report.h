#pragma once

#include "commands/tool.h"
#include "report/html.h"
#include "report/report_folder.h"
#include "tools/compile_trace/log/log_files.h"
#include "tools/compile_trace/pages/options.h"

namespace optape {

// Writes the pages of these logs, and the top index. `page` is that index as it
// would be without them; its results, if any, are joined to their compile ids.
// Throws Error for what --strict refuses.
LogFindings write_trace_report(const std::vector<LogFile>& logs,
                               const TraceOptions& options, IndexPage page,
                               ReportFolder& report);

}  // namespace optape
